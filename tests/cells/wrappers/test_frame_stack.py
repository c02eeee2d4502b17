"""`FrameStackEnv`, against the wrapper that stacks one instance's frames."""

import functools

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn

from mindspore_envs import Actor, FrameStackEnv, ObsNormEnv, RewardNormEnv, Rollout, Wrapper
from mindspore_envs.wrappers import FrameStack
from tests.scripted.compiled import Race
from tests.support import assert_same, in_mode, numpy

SHORT = {"seed": 0, "env_kwargs": {"max_episode_steps": 4}}
THREE = [functools.partial(FrameStack, n_frames=3)]


@pytest.mark.slow_to_compile
@pytest.mark.parametrize("beneath", [lambda env: env, Wrapper], ids=["fused", "apart"])
def test_steps_resets_and_subsets(build, either_mode, beneath):
    env = FrameStackEnv(beneath(build("CartPole-v1", 3, **SHORT)), 3)
    reference = build("CartPole-v1", 3, wrappers=THREE, **SHORT)
    assert env.info_space == reference.info_space
    assert_same(env.reset(), reference.reset())
    step, action = in_mode(either_mode, env.step_with_info), ms.Tensor([0, 1, 1])
    for call in [
        lambda each: each.step_with_info([1, 0], [2, 0]),
        lambda each: each.reset([1]),
        lambda each: each.reset_where([True, False, False]),
        lambda each: each.send([1], [1]) or each.recv(),
    ]:
        for _ in range(3):
            assert_same(step(action), reference.step_with_info(action))
        assert_same(numpy(call(env)), call(reference))


def test_one_instance_that_does_not_reset_itself(build):
    env = FrameStackEnv(build("FrozenLake-v1", **SHORT), 3)
    reference = build("FrozenLake-v1", wrappers=THREE, **SHORT)
    for _ in range(2):
        assert_same(env.reset(), reference.reset())
        done = False
        while not done:
            _, _, done, _ = results = numpy(env.step_with_info(2))
            assert_same(results, reference.step_with_info(2))


def test_a_teams_frames_come_after_its_agents_and_its_masks_stay(build):
    env = FrameStackEnv(build(Race(jit=False), 1), 3)
    env.reset()
    observation = numpy(env.step([[2, 1]]))[0]
    assert observation["observation"]["done"].tolist() == [[[0, 0, 2], [0, 0, 1]]]
    assert observation["state"].tolist() == [[[0, 0], [0, 0], [2, 1]]]
    assert (observation["alive"].shape, observation["action_mask"].shape) == ((1, 2), (1, 2, 3))


ORDERS = {
    "before": lambda env: ObsNormEnv(FrameStackEnv(env, 3), warmup=0),
    "after": lambda env: FrameStackEnv(ObsNormEnv(env, warmup=0), 3),
}


@pytest.mark.slow
@pytest.mark.parametrize(("order", "backend"), [("before", "process"), ("after", "compiled")])
def test_either_inference_gives_one_trajectory(build, order, backend):
    network = nn.SequentialCell(nn.Flatten(), nn.Dense(12, 2, nn.Dense(12, 2).weight * 9))
    outcomes = []
    for inference in ("graph", "host"):
        env = ORDERS[order](build("CartPole-v1", 3, backend=backend, **SHORT))
        env.reset()
        (env if order == "before" else env.env).freeze()
        rollout = Rollout(env, Actor(network, env.action_space, seed=0), 6, inference=inference)
        observation, first = rollout(env.reset())
        outcomes.append(numpy((first, rollout(observation), env.step([0, 0, 0]))))
    assert_same(*outcomes, 1e-4)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("checkpoint_first", [True, False])
def test_a_run_resumes_through_all_wrappers(build, order, checkpoint_first):
    def wrapped():
        return RewardNormEnv(ORDERS[order](build("CartPole-v1", 3, backend="compiled", seed=0)))

    def play(env):
        return tuple(numpy(env.step_with_info([0, 1, 0])) for _ in range(14))

    env, resumed = wrapped(), wrapped()
    env.reset()
    observation = play(env)[-1][0]
    np.savez("state.npz", **env.get_state())
    ms.save_checkpoint(env, "weights.ckpt")
    if checkpoint_first:
        ms.load_checkpoint("weights.ckpt", resumed)
    assert_same(resumed.set_state("state.npz"), observation)
    if not checkpoint_first:
        ms.load_checkpoint("weights.ckpt", resumed)
    assert_same(play(resumed), play(env))


def test_a_state_loads_with_or_without_the_wrapper_and_may_be_edited(build):
    bare = build("CartPole-v1", 2, backend="compiled")
    env = FrameStackEnv(build("CartPole-v1", 2, backend="compiled"), 2)
    env.reset()
    frames = numpy(env.step([0, 1])[0])
    state = env.get_state()
    assert_same(bare.set_state(state), frames[:, -1])
    assert_same(env.set_state(bare.get_state()), frames[:, [1, 1]])
    state["state.position"][1] = 2
    edited = numpy(env.set_state(state))
    assert (edited[0] == frames[0]).all() and edited[1, :, 0].tolist() == [2, 2]
    with pytest.raises(ValueError, match=r"frames.*must have \(2, 3, 4\)"):
        FrameStackEnv(bare, 3).set_state(state)
    assert bare.get_state()["state.position"][1] != 2
