"""The same numbers under `ms.jit`, in a GRAPH_MODE Cell, and eagerly."""

import gymnasium
import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, ops

from tests.scripted import Counter, nested_echo
from tests.support import assert_same, in_mode, numpy, script


def test_a_while_loop_plays_one_episode(build, mode):
    env = build("CartPole-v1", seed=1)

    def play():
        observation, total, done = env.reset(), Tensor(0.0), Tensor(False)
        while not done:
            observation, reward, done = env.step((observation[2] > 0).astype(ms.int32))
            total = total + reward
        return observation, total

    raw, run = gymnasium.make("CartPole-v1"), in_mode(mode, play)
    for seed in (1, None):
        observation, total, done = raw.reset(seed=seed)[0], 0, False
        while not done:
            observation, reward, done, _, _ = raw.step(int(observation[2] > 0))
            total += reward
        assert_same(run(), (observation, total))


def test_a_reset_under_an_if_happens_only_then(build, mode):
    env = build(Counter)

    def play(steps):
        observation = env.reset()
        while steps > 0:
            observation, _, done = env.step(2)
            if done:
                observation = env.reset()
            steps = steps - 1
        return observation[:2]

    assert in_mode(mode, play)(Tensor(8)).tolist() == [2, 4]
    assert (env.get_attr("resets"), env.get_attr("steps")) == (3, 8)


def test_calls_keep_their_order_when_results_are_unused(build, mode):
    env = build(Counter, env_kwargs={"limit": 99})

    def helper(action):
        env.step(action)

    def play(action):
        env.reset()
        helper(action)
        env.reset()
        for _ in range(3):
            helper(action)
        env.step(action + 1)
        return action

    in_mode(mode, play)(Tensor(1))
    assert env.get_attr("state")[:2].tolist() == [4, 5]
    assert env.get_attr("steps") == 5


def test_differentiating_a_function_that_steps(build, mode):
    env = build("Pendulum-v1", 2, seed=0)
    twin = build("Pendulum-v1", 2, seed=0)

    def loss(weight):
        observation = env.reset()
        return (env.step(observation[:, :1] * weight)[1] * weight).sum()

    gradient = ms.value_and_grad(loss)
    value, slope = in_mode(mode, gradient)(Tensor(0.5))
    reward = numpy(twin.step(twin.reset()[:, :1] * 0.5)[1]).sum()
    assert_same((value, slope), (reward * np.float32(0.5), reward), 1e-6)
    assert env.get_attr("_elapsed_steps") == [1, 1]


@pytest.mark.slow_to_compile
def test_two_environments_share_a_graph(build, mode):
    one, many = build(Counter), build(Counter, 2)

    def play():
        one.reset()
        many.reset()
        reward = one(2)[1]
        return many(ops.stack([reward, reward - 1]).astype(ms.int32))[0][:, :2], one(1)[0][:2]

    assert_same(in_mode(mode, play)(), ([[1, 2], [1, 1]], [2, 3]))


@pytest.mark.slow
def test_one_episode_goes_on_across_modes(build):
    env = build(Counter, env_kwargs={"limit": 99})
    env.reset()
    modes = ["graph", "eager", "jit", "graph", "eager"]
    assert [in_mode(mode, env.step)(Tensor(1))[0][0] for mode in modes] == [1, 2, 3, 4, 5]


def test_a_python_call_never_overtakes_a_compiled_one(build):
    env = build(Counter)
    step, action = ms.jit(env.construct), Tensor(1)
    for taken in range(200):
        env.reset()
        step(action)
        if taken % 2:
            assert env.get_attr("steps") == taken + 1
    assert numpy(env.step(0)[0])[0] == 2


def test_a_wrong_shape_is_reported_while_compiling(build):
    env = build(Counter, 2)

    def play(action):
        env.reset()
        return env.step(action)

    with pytest.raises(ValueError, match=r"action must have shape \(2,\), got \(3,\)"):
        in_mode("jit", play)(Tensor([1, 1, 1]))
    with pytest.raises(TypeError, match="action must be integers"):
        in_mode("jit", play)(Tensor([1.0, 1.0]))
    assert env.get_attr("resets") == [0, 0]


@pytest.mark.slow
def test_a_bad_value_in_a_graph_says_how_to_go_on(build):
    env = build(Counter, 2)
    env.reset()
    with pytest.raises(ValueError, match=r"(?s)got 7 at index \[1\].*new ms\.jit"):
        in_mode("jit", env.step)(Tensor([1, 7]))
    assert in_mode("jit", env.step)(Tensor([1, 2]))[1].tolist() == [1, 2]
    assert env.get_attr("steps") == [1, 1]


def test_nested_results_do_not_compile_their_taker_anew(build):
    env = build(nested_echo, 2)
    compilations = []

    @ops.constexpr(reuse_result=False)
    def note():
        compilations.append(1)
        return 0

    @ms.jit
    def flatten(observation):
        return env.observation_space.flatten(observation) + note()

    flatten(env.reset())
    first = len(compilations)
    for observation in (
        env.reset(),
        env.step(env.action_space.sample())[0],
        env.action_space.sample(),
    ):
        assert_same(flatten(observation), env.observation_space.flatten(observation))
    assert len(compilations) == first > 0


@pytest.mark.slow
@pytest.mark.extended
def test_the_library_causes_no_warnings(tmp_path):
    done = script(
        """
        import mindspore as ms
        from mindspore_envs import Rollout, evaluate, make
        from tests.scripted import nested_echo

        env = make(nested_echo, 2, seed=0)

        def policy(observation, state):
            state = state + env.observation_space.flatten(observation)[:, 0]
            return env.action_space.clip(env.action_space.sample()), state, {"state": state}

        rollout = Rollout(env, policy, 10)
        state = ms.ops.zeros(2)

        @ms.jit
        def collect(state):
            env.reset([0])
            env.step(env.action_space.sample())
            return rollout(env.reset(), state)

        env.reset()
        collect(state)
        rollout(env.reset(), state)
        evaluate(env, policy, 2, state=state)
        ms.set_context(mode=ms.GRAPH_MODE)
        rollout(*rollout(env.reset(), state)[:2])
        """,
        tmp_path,
    )
    assert done.stderr == ""
