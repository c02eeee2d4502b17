"""ALE's own vector environment."""

import ale_py
import gymnasium
import numpy as np
import pytest

from mindspore_envs.batch.options import Options
from mindspore_envs.engines.registry import open_driver

pytestmark = pytest.mark.slow
FIRE = np.array([1])


def test_rewards_stay_clipped_and_the_return_is_the_games_score():
    def invaders(**settings):
        return gymnasium.make_vec(
            "ALE/SpaceInvaders-v5", 1, max_num_frames_per_episode=900, **settings
        )

    driver = open_driver(invaders(), Options(seed=0, info={"lives": int}))
    peer, score, done = invaders(reward_clipping=False), 0, [False]
    np.testing.assert_array_equal(driver.reset(), peer.reset(seed=0)[0])
    while not done[0]:
        _, reward, done, info = driver.step_with_info(FIRE)
        frames, paid, *_, extra = peer.step(FIRE)
        score += paid[0]
        assert (reward, info["lives"]) == (np.sign(paid), extra["lives"])
        assert (info["episode_return"], info["episode_over"]) == (score, done)
    np.testing.assert_array_equal(info["next_observation"], frames)
    assert score >= 15


def test_what_it_cannot_report_is_refused_at_make():
    source = gymnasium.make_vec("ALE/Breakout-v5", 1, autoreset_mode="SameStep")
    for options, message in [
        ({"seed": 2**31}, r"below 2\*\*31"),
        ({"info": {"lives": int}}, "next game's 'lives'.*NextStep"),
        ({"info": {"score": int}}, r"never gives. Choose from \['episode_frame_number'"),
    ]:
        with pytest.raises(ValueError, match=message):
            open_driver(source, Options(**options))
    assert open_driver(source, Options(seed=2**31 - 1)).reset().any()
    for setting in ("episodic_life", "life_loss_info"):
        with pytest.raises(ValueError, match=f"{setting}=False"):
            open_driver(gymnasium.make_vec("ALE/Breakout-v5", 1, **{setting: True}), Options())


def test_one_whose_settings_cannot_be_read_is_refused():
    with pytest.raises(ValueError, match="settings of this AtariVectorEnv cannot be") as refusal:
        open_driver(ale_py.AtariVectorEnv("pong", 2), Options())
    source = eval(str(refusal.value).split("`")[1])
    assert open_driver(source, Options()).reset().shape == (2, 4, 84, 84)
