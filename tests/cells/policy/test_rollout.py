import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor, nn, ops

from mindspore_envs import BatchedEnvironment, Rollout, evaluate
from mindspore_envs.core.nests import map_leaves
from tests.scripted import QUIT, Counter, Echo, nested_echo
from tests.scripted.cells import OpsCounter, always, count_up
from tests.support import assert_same, in_mode, numpy


class Subclassed(BatchedEnvironment):
    """Rollout takes its general path for this, and the fused one for the class itself."""


def by_hand(env, policy, steps):
    observation, rows = env.reset(), []
    for _ in range(steps):
        action, extras = policy(observation)
        following, reward, done, info = env.step_with_info(action)
        row = {"observation": observation, "action": action, "reward": reward, "done": done}
        rows.append(numpy(row | {"info": info, "extras": extras}))
        observation = following
    return observation, map_leaves(lambda *column: np.stack(column), *rows)


def lean(observation):
    return (observation[:, 2] > 0).astype(ms.int32), {"speed": observation[:, 1] * 2}


@pytest.mark.slow
@pytest.mark.parametrize("kind", [BatchedEnvironment, Subclassed])
@pytest.mark.extended_with("graph")
@pytest.mark.extended_with("Subclassed")
def test_a_rollout_equals_stepping_by_hand(mode, kind):
    env = kind("CartPole-v1", 3, seed=0)
    rollout = Rollout(env, lean, 30)
    run = in_mode(mode, rollout)
    middle, first = run(env.reset())
    last, second = run(Tensor(middle))
    expected = by_hand(kind("CartPole-v1", 3, seed=0), lean, 60)
    assert expected[1]["done"].any()
    assert_same((last, map_leaves(lambda *halves: np.concatenate(halves), first, second)), expected)


@pytest.mark.slow_to_compile
@pytest.mark.parametrize("kind", [BatchedEnvironment, Subclassed])
@pytest.mark.extended_with("Subclassed")
def test_nested_observations_and_actions(either_mode, kind):
    env = kind(nested_echo, 2, seed=0)

    def policy(observation):
        return env.action_space.sample(), {"flat": env.observation_space.flatten(observation)}

    rollout = Rollout(env, policy, 9)
    got = in_mode(either_mode, rollout)(env.reset())
    env.seed(0)
    assert_same(got, by_hand(env, policy, 9))


@pytest.mark.slow_to_compile
def test_a_tuple_action_is_not_taken_for_extras(build, either_mode):
    env = build(lambda: Echo(spaces.Tuple([spaces.Discrete(5)] * 2)), 2, seed=0)

    def swap(observation):
        return observation[1], observation[0]

    rollout = Rollout(env, swap, 6, keep=[])
    trajectory = in_mode(either_mode, rollout)(env.reset())[1]
    assert_same(trajectory["action"], trajectory["observation"][::-1])
    assert trajectory["extras"] == trajectory["info"] == {}


def remember(observation, state):
    state = {"steps": state["steps"] + 1, "pair": (state["pair"][0] + 2, state["pair"][1])}
    return (
        ops.select(state["steps"] == Tensor([9.0, 2.0]), Tensor([0, QUIT]), Tensor([0, 0])),
        state,
        {"steps": state["steps"]},
    )


@pytest.mark.slow_to_compile
@pytest.mark.extended_with("graph")
def test_recurrent_state_is_cleared_row_by_row(build, mode):
    env = build(Counter, 2)
    rollout = Rollout(env, remember, 10)
    start = {"steps": ops.zeros(2), "pair": (ops.zeros((2, 3)), ops.ones(2))}
    _, state, trajectory = in_mode(mode, rollout)(env.reset(), start)
    assert trajectory["extras"]["steps"].T.tolist() == [[1, 2, 3] * 3 + [1], [1, 2] * 5]
    assert_same(state, {"steps": [1, 0], "pair": ([[2] * 3, [0] * 3], [0, 0])})
    assert evaluate(env, remember, 4, state=start).lengths.tolist() == [3, 3, 2, 2]


@pytest.mark.slow_to_compile
def test_one_instance_and_one_step(build, either_mode):
    env = build(Counter, autoreset=True)
    rollout = Rollout(env, always(Tensor(2)), 1)
    observation, trajectory = in_mode(either_mode, rollout)(env.reset())
    assert (observation[:2].tolist(), trajectory["reward"].tolist()) == ([1, 2], [2])


@pytest.mark.slow
def test_a_compiled_training_step_collects_with_the_newest_weights(build):
    def train(mode):
        env = build("Pendulum-v1", 2, seed=0)
        policy = nn.Dense(3, 1, weight_init="ones", bias_init="zeros")
        optimizer = nn.SGD(policy.trainable_params(), 0.01)
        rollout = Rollout(env, policy, 9)

        def loss(observation):
            observation, trajectory = rollout(observation)
            return (
                policy(trajectory["observation"])[..., 0] * trajectory["reward"]
            ).mean(), observation

        gradient = ms.value_and_grad(loss, None, optimizer.parameters, has_aux=True)

        def step(observation):
            (value, observation), slopes = gradient(observation)
            optimizer(slopes)
            return value, observation

        run = in_mode(mode, step)
        first, observation = run(env.reset())
        return first, *run(Tensor(observation)), policy.weight.asnumpy()

    expected = train("eager")
    assert (expected[-1] != 1).all()
    assert_same(train("jit"), expected, 1e-4)


@pytest.mark.slow
def test_the_graph_does_not_grow_with_the_length(build):
    def policy_copies(num_steps):
        copies = []

        @ops.constexpr(reuse_result=False)
        def note():
            copies.append(1)
            return 0

        env = build(Counter, 2)

        def policy(observation):
            return count_up(observation) + note()

        rollout = Rollout(env, policy, num_steps)
        assert len(in_mode("jit", rollout)(env.reset())[1]["done"]) == num_steps
        return len(copies)

    assert policy_copies(2048) == policy_copies(32) > 0


def test_mistakes_are_named(build):
    env = build(Counter, 2)
    with pytest.raises(ValueError, match="resets itself"):
        Rollout(build(Counter), lean, 4)
    with pytest.raises(ValueError, match="keep names 'lives'"):
        Rollout(env, lean, 4, keep=["lives"])
    with pytest.raises(ValueError, match=r"GiB.*Lower num_steps"):
        Rollout(env, lean, 10**12)(env.reset())
    with pytest.raises(ValueError, match=r"observation must have shape \(2, 3\)"):
        Rollout(env, lean, 4)(ops.zeros((1, 3)))
    assert env.get_attr("steps") == [0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 2, 8])
@pytest.mark.extended_with("graph")
def test_one_host_calls_result_reaches_the_next(build, size):
    """The compiler is apt to put 0 in place of a tensor that passes through tuples of one type."""

    def trajectory(mode):
        env = build(Counter, size, seed=0)

        def policy(observation):
            return env.action_space.sample()

        return in_mode(mode, Rollout(env, policy, 11))(env.reset())[1]

    assert_same(trajectory("jit"), trajectory("eager"))


@pytest.mark.slow
def test_each_call_of_a_training_step_that_returns_a_dict_is_fresh(build):
    box = spaces.Box(0, 1, (2,))
    layer = nn.Dense(2, 2)

    def policy(observation):
        return {"a": ops.sigmoid(layer(observation["b"])), "b": observation["a"]}

    def results(mode):
        env = build(lambda: Echo(spaces.Dict(a=box, b=box)), 2, seed=0)
        rollout = Rollout(env, policy, 7)

        def collect(observation):
            observation, trajectory = rollout(observation)
            return observation, trajectory["observation"]["a"] * 2

        run, kept = in_mode(mode, collect), [(numpy(env.reset()),)]
        for _ in range(3):
            kept.append(run(map_leaves(Tensor, kept[-1][0])))
        return tuple(kept)

    assert_same(results("jit"), results("eager"), 1e-6)


@pytest.mark.slow_to_compile
def test_an_observation_that_is_a_parameter_is_recorded_as_it_was(either_mode):
    class Shows(OpsCounter):
        def step(self, action):
            _, reward, done = super().step(action)
            return self.total, reward, done

    env = Shows(1)
    trajectory = in_mode(either_mode, Rollout(env, always(ms.Tensor([1])), 4))(env.reset())[1]
    assert trajectory["observation"].ravel().tolist() == [0, 1, 2, 0]
