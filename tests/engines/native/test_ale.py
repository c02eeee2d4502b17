"""ALE's own vector environment."""

import ale_py
import gymnasium
import numpy as np
import pytest

from mindspore_envs.batch.options import Options
from mindspore_envs.engines.registry import open_driver

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*cannot be read")]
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


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_lost_life_is_not_taken_for_a_games_end_where_the_settings_are_unknown(mode):
    source = ale_py.AtariVectorEnv("breakout", 1, life_loss_info=True, autoreset_mode=mode)
    driver = open_driver(source, Options(seed=0))
    driver.reset()
    with pytest.raises(RuntimeError, match="life_loss_info=False"):
        for _ in range(60):
            assert not driver.step(FIRE).done
