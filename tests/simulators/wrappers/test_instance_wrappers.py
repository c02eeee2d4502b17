"""The wrappers for one instance."""

from functools import partial

import ale_py
import gymnasium
import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import RecordVideo
from moviepy import VideoFileClip

from mindspore_envs import EnvFailure, Rollout, evaluate
from mindspore_envs import wrappers as wrap
from tests.scripted import Counter, Echo, Game, nested_space
from tests.scripted.cells import always
from tests.support import assert_same, in_mode, numpy

gymnasium.register_envs(ale_py)


def sampling(space):
    class Sampling(Echo):
        def step(self, action):
            return self.observation_space.sample(), -3.5, False, False, {}

    env = Sampling(space)
    env.action_space = spaces.Discrete(2)
    return env


RGB = spaces.Box(0, 255, (20, 30, 3), np.uint8)
GRAPH = spaces.Graph(spaces.Box(1, 2, (2,)), spaces.Discrete(3, start=1))
PAD = partial(wrap.PadObservation, max_length=60, max_nodes=12, max_edges=100)


@pytest.mark.parametrize(
    ("wrapper", "space", "shape"),
    [
        (partial(wrap.WarpFrame, size=8), RGB, (8, 8)),
        (wrap.WarpFrame, spaces.Box(1, 1, (100, 90, 1), np.float64), (84, 84)),
        (wrap.ScaledFloatFrame, RGB, (20, 30, 3)),
        (wrap.ScaledFloatFrame, spaces.Box(np.float32([-2, 5]), np.float32([7, 5])), (2,)),
        (wrap.ObsTransposeWrapper, RGB, (3, 20, 30)),
        (wrap.RamWrapper, spaces.Box(0, 255, (128,), np.uint8), (128, 1, 1)),
        (wrap.FrameStack, RGB, (4, 20, 30, 3)),
        (wrap.FrameStack, nested_space(), None),
        (wrap.MaxAndSkipEnv, RGB, (20, 30, 3)),
        (PAD, GRAPH, None),
        (PAD, spaces.Graph(spaces.Discrete(2), None), None),
        (PAD, spaces.Tuple([spaces.Sequence(spaces.Box(1, 2, (2,)), stack=True)]), None),
        (PAD, spaces.Dict(a=spaces.Sequence(spaces.Dict(b=spaces.Discrete(2))), c=RGB), None),
    ],
)
def test_outputs_lie_in_the_declared_space(wrapper, space, shape, build):
    env = wrapper(sampling(space))
    assert env.observation_space.shape == shape
    for observation in [env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(5))]:
        assert env.observation_space.contains(observation)
        assert shape is None or observation.dtype == env.observation_space.dtype
    batch = build(lambda: sampling(space), 2, wrappers=[wrapper], seed=0)
    assert batch.observation_space.contains(batch.reset())


def test_frame_values():
    image = np.zeros((20, 30, 3), np.uint8)
    image[:5, :, 0] = 200
    assert wrap.WarpFrame(sampling(RGB), 2).observation(image).tolist() == [[30, 30], [0, 0]]
    assert wrap.ObsTransposeWrapper(sampling(RGB)).observation(image)[0, :, 0].sum() == 1000
    scaled = wrap.ScaledFloatFrame(sampling(spaces.Box(-2, 6, (3,))))
    assert scaled.observation([-2, 0, 6]).tolist() == [0, 0.25, 1]
    assert [wrap.ClipRewardEnv(Game()).reward(reward) for reward in (-3.5, 0, 7)] == [-1, 0, 1]


@pytest.mark.parametrize(
    ("build_it", "message"),
    [
        (lambda: wrap.ScaledFloatFrame(gymnasium.make("CartPole-v1")), "finite bounds"),
        (lambda: wrap.WarpFrame(Game()), "needs an image"),
        (lambda: wrap.ObsTransposeWrapper(Game()), "channel axis"),
        (lambda: wrap.MaxAndSkipEnv(Game(), 0), "skip must be at least 1"),
        (lambda: wrap.PadObservation(sampling(GRAPH), max_nodes=3), "needs max_edges"),
        (lambda: wrap.FireResetEnv(gymnasium.make("ALE/Freeway-v5")), "needs a FIRE action"),
    ],
)
def test_a_wrapper_that_does_not_fit_says_so(build_it, message):
    with pytest.raises(ValueError, match=message):
        build_it()


@pytest.mark.parametrize("skip", [1, 2, 3, 4])
def test_max_pooling_uses_only_this_calls_frames(skip):
    for length in range(1, 10):
        env = wrap.MaxAndSkipEnv(Game(lengths=[length] * 2), skip)
        for _ in range(2):
            env.reset()
            for start in range(0, length, skip):
                frames = list(range(start + 1, min(start + skip, length) + 1))
                observation, reward, terminated, _, _ = env.step(0)
                assert np.flatnonzero(observation).tolist() == frames[-2:]
                assert (reward, terminated) == (5 * len(frames), frames[-1] == length)


def test_noops_come_from_the_instances_own_generator():
    env = wrap.NoopResetEnv(Game(), 4)
    counts = [env.reset(seed=seed)[0].argmax() for seed in range(40)]
    assert set(counts) == {1, 2, 3, 4}
    assert counts == [env.reset(seed=seed)[0].argmax() for seed in range(40)]


@pytest.mark.parametrize("wrapper", [wrap.NoopResetEnv, wrap.FireResetEnv])
def test_a_game_that_ends_during_a_reset_is_not_stepped_again(wrapper):
    for lengths in ([1], [1, 1, 2], [1] * 100):
        env = wrapper(Game(lengths=lengths))
        assert env.reset(seed=0)[0].argmax() == env.unwrapped.time
        env.step(env.unwrapped.actions[0])
        assert set(env.unwrapped.actions) == {wrapper is wrap.FireResetEnv}


def test_final_observations_are_stacked_too_and_instances_stay_apart(build):
    env = build(Counter, 2, wrappers=[partial(wrap.FrameStack, n_frames=3)])
    env.reset()
    env.step([1, 1])
    env.step([1, 1])
    env.reset([1])
    observation, _, _, info = numpy(env.step_with_info([1, 1]))
    assert info["next_observation"][..., 0].tolist() == [[1, 2, 3], [0, 0, 1]]
    assert observation[..., 0].tolist() == [[0, 0, 0], [0, 0, 1]]


def test_autoreset_continues_the_game_and_an_explicit_reset_does_not(build):
    options = {"env_kwargs": {"life": 2}, "wrappers": [wrap.EpisodicLifeEnv, wrap.ClipRewardEnv]}
    env = build(Game, autoreset=True, **options)
    env.reset()
    steps = [numpy(env.step_with_info(0)) for _ in range(8)]
    assert [step[0].argmax() for step in steps] == [1, 2, 3, 4, 5, 0, 1, 2]
    assert [int(step[2]) for step in steps] == [0, 1] * 4
    assert [int(step[3]["episode_over"]) for step in steps] == [0, 0, 0, 0, 0, 1, 0, 0]
    assert (steps[5][1], steps[5][3]["episode_return"]) == (1, 30)
    assert numpy(env.reset()).argmax() == 0
    assert evaluate(env, always(0), 2).returns.tolist() == [30, 30]

    env = build(Game, **options)
    env.reset()
    env.step(0)
    _, _, done, info = numpy(env.step_with_info(0))
    assert (done, info["episode_over"]) == (True, False)
    assert numpy(env.reset()).argmax() == 0


def test_the_last_life_lasts_until_the_game_ends():
    env = wrap.EpisodicLifeEnv(Game(life=2, lengths=[7]))
    env.reset()
    # It shows no lives from the sixth frame on, and ends at the seventh.
    assert [env.step(0)[2] for _ in range(7)] == [0, 1, 0, 1, 0, 0, 1]


@pytest.mark.slow
def test_taxis_mask_reaches_the_policy(build):
    masked = partial(wrap.InfoToObservation, keys={"action_mask": spaces.MultiBinary(6)})
    env, taxi = build("Taxi-v4", 3, wrappers=[masked], seed=0), gymnasium.make("Taxi-v4").unwrapped

    def legal(observation):
        return env.action_space.sample(observation["action_mask"])

    trajectory = in_mode("jit", Rollout(env, legal, 20))(env.reset())[1]
    states, masks = (
        trajectory["observation"]["observation"],
        trajectory["observation"]["action_mask"],
    )
    assert_same(masks.reshape(-1, 6), [taxi.action_mask(state) for state in states.ravel()])
    with pytest.raises(EnvFailure, match=r"needs info\['action_mask'\]"):
        build(Counter, wrappers=[masked]).reset()


def test_padding_keeps_values_and_refuses_overflow():
    env = wrap.PadObservation(sampling(GRAPH), max_nodes=3, max_edges=2)
    graph = spaces.GraphInstance(np.full((2, 2), 1.5), np.array([3]), np.array([[1, 0]]))
    expected = {"nodes": [[1.5] * 2] * 2 + [[1, 1]], "node_mask": [1, 1, 0], "edges": [3, 1]}
    expected |= {"edge_mask": [1, 0], "edge_links": [[1, 0], [0, 0]]}
    assert_same(env.observation(graph), expected)
    assert not env.observation(graph._replace(edges=None, edge_links=None))["edge_mask"].any()
    with pytest.raises(ValueError, match="4 items, and max_nodes is 3"):
        env.observation(graph._replace(nodes=np.ones((4, 2))))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["serial", "process"])
def test_video_of_an_environment_stepped_in_a_graph(build, backend, tmp_path):
    def recorded():
        game = gymnasium.make("CartPole-v1", render_mode="rgb_array")
        return RecordVideo(game, str(tmp_path / "video"), lambda episode: episode == 0)

    env = build([recorded], backend=backend, seed=0)
    done = in_mode("jit", Rollout(env, always(ms.Tensor([1])), 20))(env.reset())[1]["done"]
    env.close()
    with VideoFileClip(tmp_path / "video" / "rl-video-episode-0.mp4") as clip:
        frames = list(clip.iter_frames())
    assert len(frames) == done.argmax() + 2
    assert (frames[0] != frames[-1]).any()
