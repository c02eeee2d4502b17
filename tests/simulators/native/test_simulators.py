"""Real simulators that batch themselves, against the same simulators used directly."""

import ale_py
import envpool
import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper
from mindspore import Tensor

from mindspore_envs import EnvFailure, make
from tests.scripted import QUIT, Counter, nested_echo
from tests.support import assert_same, in_mode, numpy

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")


class DropsOptions(SyncVectorEnv):
    honours_reset_mask = True

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


def numpy_cartpole(size):
    return gymnasium.make_vec("CartPole-v1", size, "vector_entry_point")


def check_follows_cartpole(before, action, after, terminated):
    model = gymnasium.make("CartPole-v1").unwrapped
    model.reset()
    model.state = before.astype(float)
    expected = model.step(action)
    assert_same((after, terminated), (expected[0], expected[2]), 1e-5)


CARTPOLES = {
    "numpy": lambda: (numpy_cartpole(4), {"seed": 0}),
    "async": lambda: (
        AsyncVectorEnv([lambda: gymnasium.make("CartPole-v1")] * 4, context="spawn"),
        {"seed": 0},
    ),
    "envpool id": lambda: ("CartPole-v1", {"num_envs": 4, "backend": "envpool", "seed": 0}),
    "pool": lambda: (envpool.make_gymnasium("CartPole-v1", num_envs=4), {}),
    "async pool": lambda: (envpool.make_gymnasium("CartPole-v1", num_envs=4, batch_size=1), {}),
}


@pytest.mark.slow_to_compile
@pytest.mark.parametrize("kind", CARTPOLES)
def test_every_step_is_a_real_transition(build, kind, either_mode):
    source, options = CARTPOLES[kind]()
    env = build(source, **options)
    step, observation = in_mode(either_mode, env.step_with_info), numpy(env.reset())
    lengths, endings = np.zeros(4, np.int32), 0
    for action in np.random.default_rng(0).integers(2, size=(60, 4)):
        following, reward, done, info = step(Tensor(action))
        for row in zip(observation, action, info["next_observation"], done, strict=True):
            check_follows_cartpole(*row)
        lengths += 1
        assert_same(
            (reward, info["episode_length"], info["episode_return"]),
            ([1] * 4, lengths, np.float32(lengths)),
        )
        assert np.abs(following[done]).max(initial=0) <= 0.05
        assert_same(following[~done], info["next_observation"][~done])
        observation, lengths[done], endings = following, 0, endings + done.sum()
    assert endings > 4
    after = numpy(env.reset_where([False, True, False, False]))
    assert (after != observation).any(-1).tolist() == [False, True, False, False]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_ales_own_vector_keeps_its_final_frames(build, mode):
    def pong(mode):
        settings = {"max_num_frames_per_episode": 60, "autoreset_mode": mode}
        return gymnasium.make_vec("ALE/Pong-v5", 2, **settings)

    gymnasium.register_envs(ale_py)
    env = build(pong(mode), seed=[5, 3], info={"lives": int} if mode == "NextStep" else {})
    peer = pong("SameStep")
    assert_same(env.reset(), peer.reset(seed=np.array([5, 3]))[0])
    endings = 0
    for action in np.random.default_rng(0).integers(6, size=(70, 2)):
        observation, reward, done, info = numpy(env.step_with_info(action))
        *expected, terminated, truncated, extra = peer.step(action)
        assert_same(
            (observation, reward, done),
            (expected[0], np.float32(expected[1]), terminated | truncated),
        )
        if done.any():
            assert_same(info["next_observation"][done], extra["final_obs"][done])
            endings += 1
    assert endings > 2


def test_a_vector_passes_nests_info_and_attributes(build):
    env = build(SyncVectorEnv([nested_echo] * 2))
    env.reset()
    for _ in range(3):
        action = env.action_space.sample()
        assert_same(env.step_with_info(action)[3]["next_observation"], action)
    source = VectorWrapper(SyncVectorEnv([Counter] * 2, autoreset_mode="SameStep"))
    env = build(source, info={"half": float})
    env.reset()
    assert_same(env.step_with_info([QUIT, 2])[3]["half"], [1.5, 0])
    env.set_attr("limit", [1, 2], ids=[1])
    assert env.get_attr("limit") == [3, [1, 2]]
    assert env.call("add", 1) == [2, 2]


def test_what_a_source_cannot_do_is_an_error(build):
    env = build(numpy_cartpole(2))
    env.reset()
    with pytest.raises(ValueError, match="steps all its instances together"):
        env.step([0], [1])
    with pytest.raises(ValueError, match="no Python instances"):
        env.get_attr("gravity")
    env = build(DropsOptions([Counter] * 2))
    env.reset()
    with pytest.raises(EnvFailure, match=r"ignores options\[.reset_mask"):
        env.reset([0])
    pool = envpool.make_gymnasium("CartPole-v1", num_envs=4)
    for source, options, message in [
        (pool, {"seed": 1}, "fixed when it is built"),
        (pool, {"backend": "process"}, "brings its own backend"),
        (envpool.make_gymnasium("CartPole-v1", num_envs=4, batch_size=2), {}, "batch_size=1"),
        (numpy_cartpole(2), {"wrappers": [gymnasium.Wrapper]}, "wrappers cannot be used"),
        ("Nothing-v0", {"backend": "envpool"}, "EnvPool has no environment"),
        ("CartPole-v1", {"backend": "envpool", "max_restarts": 1}, "max_restarts cannot"),
    ]:
        with pytest.raises(ValueError, match=message):
            make(source, **options)
