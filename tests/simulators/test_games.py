"""The built-in games against the originals, over thousands of transitions."""

import gymnasium
import numpy as np
import pytest
from minigrid.core.world_object import Door
from minigrid.wrappers import ImgObsWrapper
from mpe2 import simple_spread_v4

from mindspore_envs.envs import door_key
from tests.simulators.adapters.test_turns import classic
from tests.support import assert_same, numpy

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("built-in games")]


def check_same_spaces_and_a_picture(env, original):
    for name in ("observation_space", "action_space", "reward_space", "info_space", "agents"):
        assert getattr(env, name) == getattr(original, name)
    assert env.turn_based == original.turn_based
    first = env.render()[0]
    assert first.shape == (320, 480, 3) and len(np.unique(first.reshape(-1, 3), axis=0)) > 3


def test_connect_four(build):
    env, original = build("ConnectFour-v0", 16, seed=0), build(classic("connect_four_v3"), 16)
    assert_same(observation := numpy(env.reset()), numpy(original.reset()))
    wins = np.zeros(2)
    # Instance 0 first plays out a draw.
    draw = [int(column) for column in "010101101010232323323232454545545454666666"]
    for time in range(200):
        action = numpy(env.action_space.sample(observation["action_mask"]))
        action[0] = draw[time] if time < 42 else action[0]
        observation, reward, done, _ = results = numpy(env.step_with_info(action))
        assert_same(results, numpy(original.step_with_info(action)))
        assert time > 41 or (done[0], reward[0].any()) == (time == 41, False)
        wins += (reward > 0).sum(0)
    assert wins.min() > 30
    check_same_spaces_and_a_picture(env, original)


def test_simple_spread(build):
    env = build("SimpleSpread-v0", 16, seed=0, autoreset=False)
    original = build(simple_spread_v4.parallel_env, 16, seed=0, autoreset=False)
    collisions = 0
    for _ in range(5):
        env.reset()
        state, start = env.get_state(), numpy(original.reset())
        for row, world in enumerate(original.get_attr("world")):
            state["state.positions"][row] = [each.state.p_pos for each in world.agents]
            state["state.landmarks"][row] = [each.state.p_pos for each in world.landmarks]
        assert_same(numpy(env.set_state(state)), start, 1e-6)
        for _ in range(25):
            action = env.action_space.sample()
            results = numpy(env.step_with_info(action))
            assert_same(results, numpy(original.step_with_info(action)), 1e-5)
            collisions += (results[1].std(1) > 0.1).sum()
        assert results[2].all()
    assert collisions > 50
    check_same_spaces_and_a_picture(env, original)


def layout_of(raw):
    grid = np.full((8, 8), door_key.WALL)
    same = (raw.grid.encode()[:, :, None] == door_key.CODES).all(-1)
    grid[: raw.width, : raw.height] = same.argmax(-1)
    (x, y), has_key = raw.agent_pos, raw.carrying is not None
    return {"grid": grid, "x": x, "y": y, "heading": raw.agent_dir, "has_key": has_key}


@pytest.mark.parametrize("env_id", ["MiniGrid-DoorKey-5x5-v0", "MiniGrid-DoorKey-8x8-v0"])
@pytest.mark.extended_with("5x5")
def test_door_key(build, env_id):
    env = build(env_id, 1, backend="compiled", seed=0, autoreset=False)
    original = build(env_id, 1, wrappers=[ImgObsWrapper], seed=0, autoreset=False)
    assert env.config.max_steps == original.get_attr("max_steps")[0]
    raw, rng = original.get_attr("unwrapped")[0], np.random.default_rng(0)
    codes, endings, done = set(), set(), True
    for _ in range(3000):
        if done:
            original.reset(), env.reset()
            raw.step_count = env.config.max_steps - 25
            # From anywhere and with a key, so that the far room is played too.
            if rng.random() < 0.7:
                raw.place_agent()
                place = np.argwhere(raw.grid.encode()[..., 0] == 5)[0]
                raw.carrying = raw.grid.get(*place)
                raw.grid.set(*place, None)
            state = env.get_state() | {f"state.{key}": [x] for key, x in layout_of(raw).items()}
            state |= dict.fromkeys(["steps", "state.steps"], (raw.step_count,))
            assert_same(env.set_state(state), raw.gen_obs()["image"][None])
        action = [rng.choice(7, p=[0.12, 0.18, 0.4, 0.12, 0.02, 0.15, 0.01])]
        if isinstance(raw.grid.get(*raw.front_pos), Door) and rng.random() < 0.6:
            action = [door_key.TOGGLE]
        observation, _, done, info = results = numpy(env.step_with_info(action))
        info["episode_length"] -= env.config.max_steps - 25
        assert_same(results, numpy(original.step_with_info(action)))
        codes |= set(map(tuple, observation.reshape(-1, 3).tolist()))
        endings |= {key for key in ("terminated", "truncated") if info[key]}
    assert len(codes) == len(door_key.CODES) and len(endings) == 2
    check_same_spaces_and_a_picture(env, original)


def test_door_key_starts_as_the_original_does_and_shrinks_for_a_curriculum(build):
    env = build("MiniGrid-DoorKey-8x8-v0", 2000, backend="compiled", seed=0)
    env.set_attr("shrink", 3)
    env.reset()
    state, raw = env.get_state(), gymnasium.make("MiniGrid-DoorKey-5x5-v0").unwrapped

    def start(layout):
        return tuple(np.concatenate(list(layout), None).tolist())

    ours = set(
        map(
            start,
            zip(
                *[state[f"state.{k}"] for k in ("grid", "x", "y", "heading", "has_key")],
                strict=True,
            ),
        )
    )
    theirs = {raw.reset(seed=seed) and start(layout_of(raw).values()) for seed in range(500)}
    assert ours == theirs
