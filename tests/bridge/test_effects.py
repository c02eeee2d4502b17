"""`print`, summaries and raw `ops.PyFunc` in a compiled function change none of its results."""

import mindspore as ms
import pytest
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import TransformObservation
from mindspore import Tensor, nn, ops

from mindspore_envs import Actor, ObsNormEnv, ReplayBuffer, Rollout
from mindspore_envs.core.nests import map_leaves
from tests.scripted import Counter
from tests.support import assert_same, in_mode, script

pytestmark = pytest.mark.slow


def in_dict():
    space = Dict(steps=Box(0, 99, (1,)), total=Box(0, 999, (1,)))
    return TransformObservation(Counter(99), lambda x: {"steps": x[:1], "total": x[1:2]}, space)


class Loud(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(1, 4, weight_init="ones", bias_init="zeros")

    def construct(self, observation):
        print(observation, self.dense.bias)
        return self.dense(observation["steps"])


def rounds(mode, function, env):
    """A stale value shows from the second call on."""
    run, observation, results = in_mode(mode, function), env.reset(), []
    for _ in range(3):
        results.append(run(observation))
        observation = map_leaves(Tensor, results[-1][0])
    return tuple(results)


@pytest.mark.parametrize("effect", ["print", "PyFunc"])
def test_a_policy_with_side_effects_gives_the_eager_trajectory(build, effect, capfd):
    raw = ops.PyFunc(lambda x: (x,), [ms.float32], [(2, 1)], [ms.float32], [(2, 1)])

    def policy(observation):
        steps = observation["steps"]
        if effect == "print":
            print("acting")
        else:
            steps = raw(steps)[0]
        return (steps[:, 0] > 2).astype(ms.int32), {"steps": steps}

    def played(mode):
        env = build(in_dict, 2, seed=0)
        rollout = Rollout(env, policy, 5)

        def collect(observation):
            observation, trajectory = rollout(observation)
            return observation, {"seen": trajectory["observation"]["steps"] * 1}, trajectory

        return rounds(mode, collect, env)

    compiled = played("jit")
    assert capfd.readouterr().out.count("acting") == (15 if effect == "print" else 0)
    assert compiled[2][1]["seen"][:, 0, 0].tolist() == [10, 11, 12, 13, 14]
    assert_same(compiled, played("eager"))


def test_a_network_may_print_among_an_actor_a_normaliser_and_a_buffer(build):
    def played(mode):
        env = ObsNormEnv(build(in_dict, 2, seed=0))
        actor = Actor(Loud(), env.action_space, seed=0)
        rollout, buffer = Rollout(env, actor, 2), ReplayBuffer(env, 99, seed=0)

        def collect(observation):
            observation, trajectory = rollout(observation)
            buffer.add(trajectory)
            observation, _, _, info = env.step_with_info(actor(observation)[0])
            batch = buffer.sample(4)
            return observation, {"a": batch["observation"]["total"] + 1, "b": info["terminated"]}

        return rounds(mode, collect, env)

    assert_same(played("jit"), played("eager"), 1e-5)


@pytest.mark.parametrize("name", ["ScalarSummary", "TensorSummary", "HistogramSummary", "Print"])
def test_an_operator_that_writes_beside_a_step_leaves_a_dict_fresh(build, name):
    env, write = build(lambda: Counter(99), 1), getattr(ops, name)()

    def logged_step(action):
        results = env.step_with_info(action)
        write("reward", results[1])
        return results

    @ms.jit
    def step(action):
        return {"length": logged_step(action)[3]["episode_length"] * 1}

    env.reset()
    assert [int(step(Tensor([1]))["length"][0]) for _ in range(4)] == [1, 2, 3, 4]


def test_mindspore_alone_gives_stale_dicts_and_an_earlier_operator_is_cured_too(tmp_path):
    text = """
        import mindspore as ms
        from mindspore import Parameter, Tensor, ops
        from mindspore_envs import make

        raw = ops.PyFunc(lambda x: (x,), [ms.float32], [(1,)], [ms.float32], [(1,)])
        weight = Parameter(Tensor([0.0]), "weight")

        def both(x):
            ops.assign(weight, raw(x)[0])
            return {"a": x + weight}, x

        def show():
            @ms.jit
            def use(x):
                return {"b": both(x)[0]["a"] * 1}

            print([int(use(Tensor([x]))["b"][0]) for x in (1.0, 2.0)])

        show()
        make("CartPole-v1")
        show()
        """
    assert script(text, tmp_path).stdout.splitlines() == ["[2, 2]", "[2, 4]"]
