"""`make_atari`, on real games."""

import ale_py
import cv2
import gymnasium
import mindspore as ms
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from mindspore_envs import Rollout, evaluate, make_atari
from mindspore_envs.wrappers import WarpFrame
from tests.scripted import Echo
from tests.scripted.cells import always
from tests.support import assert_same, in_mode

gymnasium.register_envs(ale_py)


@pytest.mark.slow
def test_pong_gives_gymnasiums_frames():
    fixed = {"repeat_action_probability": 0.0}
    game = gymnasium.make("ALE/Pong-v5", frameskip=1, **fixed)
    peer = FrameStackObservation(AtariPreprocessing(game), 4)
    with make_atari("ALE/Pong-v5", 2, seed=0, backend="process", env_kwargs=fixed) as env:
        assert (env.observation_space.shape, env.observation_space.np_dtype) == (
            (2, 4, 84, 84),
            "u1",
        )
        env.reset()
        peer.reset(seed=0)
        peer.step(1)
        step = in_mode("jit", env.step)
        for action in np.random.default_rng(0).integers(6, size=100):
            ours, theirs = step(ms.Tensor([action] * 2)), peer.step(action)
            assert_same((ours[0][0, -1], ours[1][0]), (theirs[0][-1], theirs[1]))
        assert_same(ours[0][0], theirs[0])


@pytest.mark.slow
@pytest.mark.extended_with("Riverraid", "SpaceInvaders")
@pytest.mark.parametrize("game", ["Breakout", "Riverraid", "SpaceInvaders"])
def test_two_whole_games_with_sticky_actions_are_gymnasiums(game):
    peer = AtariPreprocessing(gymnasium.make(f"ALE/{game}-v5", frameskip=1))
    rng = np.random.default_rng(0)
    with make_atari(f"ALE/{game}-v5", seed=3, episodic_life=False, clip_rewards=False) as env:
        for seed in (3, None):
            peer.reset(seed=seed)
            frames, done = [peer.step(1)[0]] * 4, False
            observation = env.reset()
            # At the end of a game, Gymnasium's frame is left over from the step before.
            while not done:
                assert_same(observation, np.array(frames[-4:]))
                action = rng.integers(peer.action_space.n)
                observation, reward, done = env.step(action)
                frame, paid, terminated, truncated, _ = peer.step(action)
                assert (float(reward), bool(done)) == (paid, terminated or truncated)
                frames.append(frame)
            assert len(frames) > 100


@pytest.mark.parametrize("channels", [(), (3,)])
def test_a_screen_is_resized_as_a_whole_whichever_rows_change(channels):
    rng = np.random.default_rng(0)
    warp = WarpFrame(Echo(gymnasium.spaces.Box(0, 255, (210, 160, *channels), np.uint8)))
    screen = np.zeros((210, 160, *channels), np.uint8)
    for count in [0, 210, 0, *range(1, 210, 2)]:
        rows = rng.permutation(210)[:count]
        screen[rows] = rng.integers(256, size=screen[rows].shape)
        grey = cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY) if channels else screen
        frame = warp.observation(np.asfortranarray(screen) if count % 3 else screen)
        assert_same(frame, cv2.resize(grey, (84, 84), interpolation=cv2.INTER_AREA))
        frame[...] = 7  # An outer wrapper may draw on it.


@pytest.mark.slow
def test_breakout_has_five_lives_to_a_game():
    with make_atari("BreakoutNoFrameskip-v4", 1, seed=0, info={"lives": int}) as env:

        def policy(observation):
            return env.action_space.sample()

        trajectory = in_mode("jit", Rollout(env, policy, 600, ["lives", "episode_over"]))(
            env.reset()
        )[1]
        done, info = trajectory["done"], trajectory["info"]
        assert info["lives"][done][:6].tolist() == [4, 3, 2, 1, 0, 4]
        assert info["episode_over"][done][:6].tolist() == [0, 0, 0, 0, 1, 0]


@pytest.mark.slow
def test_the_true_score_survives_lives_and_clipping():
    scores = []
    for switch, autoreset in ((True, None), (True, True), (False, True)):
        options = {"episodic_life": switch, "clip_rewards": switch, "autoreset": autoreset}
        with make_atari("SpaceInvadersNoFrameskip-v4", **options) as env:
            scores.append(evaluate(env, always(1), 1, seed=0))
    assert scores[0].returns[0] == scores[1].returns[0] == scores[2].returns[0] >= 100


@pytest.mark.parametrize(
    ("game", "settings", "frames"),
    [
        ("Backgammon", {}, {4}),
        ("VideoCheckers", {}, {4}),
        ("Backgammon", {"full_action_space": True}, range(5, 35)),
        ("Freeway", {}, range(1, 31)),
        ("Breakout", {"continuous": True}, range(5, 35)),
    ],
)
def test_a_reset_takes_only_the_actions_that_the_game_has(game, settings, frames):
    with make_atari(f"ALE/{game}-v5", seed=0, env_kwargs=settings) as env:
        assert env.reset().shape == (4, 84, 84)
        length = env.step_with_info(env.action_space.sample())[3]["episode_length"]
        assert int(length) - 4 in frames
