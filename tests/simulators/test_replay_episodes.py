"""`add_episode`, with episodes that Minari wrote and read, and games in turns."""

import types

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from mindspore import Tensor

from mindspore_envs import (
    FrameStackEnv,
    ObsNormEnv,
    ReplayBuffer,
    RescaleAction,
    RewardNormEnv,
    Rollout,
    Wrapper,
)
from mindspore_envs.checking import random_policy
from mindspore_envs.core.nests import map_leaves
from tests.scripted import Echo
from tests.scripted.compiled import Race
from tests.scripted.games import Knockout, Nim
from tests.support import assert_same, in_mode, narrowed, numpy

GAMMA = 0.5
NESTED = spaces.Dict(
    place=spaces.Box(-2, 2, (2,), np.float64),
    pair=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 4])]),
)


def stacked(rows):
    return map_leaves(lambda *parts: np.array(parts), *rows)


def in_order(buffer):
    batch = numpy(buffer.sample(30 * int(buffer.size())))
    order = np.unique(batch["index"], return_index=True)[1]
    assert len(order) == buffer.size()
    return map_leaves(lambda array: array[order], batch)


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
@pytest.mark.parametrize("source", ["CartPole-v1", lambda: Echo(NESTED)])
def test_a_minari_dataset_gives_the_steps_that_were_played(build, source, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    played = gymnasium.make(source) if isinstance(source, str) else source()
    played.action_space.seed(0)
    steps, episodes = [], []
    for seed in range(3):
        seen, is_over, rows = [played.reset(seed=seed)[0]], False, []
        while not is_over:
            action = played.action_space.sample()
            following, reward, terminated, truncated, _ = played.step(action)
            rows.append((action, reward, terminated, truncated))
            steps.append((seen[-1], action, reward, following, GAMMA * (not terminated)))
            seen.append(following)
            is_over = terminated or truncated
        columns = zip(
            ("actions", "rewards", "terminations", "truncations"), stacked(rows), strict=True
        )
        episodes.append(EpisodeBuffer(observations=stacked(seen), infos={}, **dict(columns)))
    minari.create_dataset_from_buffers(
        "played-v0",
        episodes,
        observation_space=played.observation_space,
        action_space=played.action_space,
    )

    buffer = ReplayBuffer(build(source, 2), 999, gamma=GAMMA, seed=0)
    for episode in minari.load_dataset("played-v0"):
        buffer.add_episode(episode)
    batch, keys = in_order(buffer), ("observation", "action", "reward", "next_observation")
    expected = narrowed(stacked(steps))
    assert_same(tuple(batch[key] for key in (*keys, "discount")), expected)


def swing(steps=4):
    """An episode of Pendulum's spaces."""
    rng, flags = np.random.default_rng(0), np.zeros(steps, bool)
    return {
        "observations": rng.uniform(-1, 1, (steps + 1, 3)).astype(np.float32),
        "actions": rng.uniform(-2, 2, (steps, 1)).astype(np.float32),
        "rewards": -rng.random(steps, np.float32),
        "terminations": flags,
        "truncations": flags,
    }


@pytest.mark.parametrize(
    "changed",
    [
        lambda episode: map_leaves(np.ndarray.tolist, episode),
        lambda episode: map_leaves(list, episode),
        lambda episode: map_leaves(np.float64, episode),
        lambda episode: map_leaves(lambda x: np.repeat(x, 2, -1)[..., ::2], episode),
        lambda episode: map_leaves(np.asfortranarray, episode),
        lambda episode: map_leaves(Tensor, episode),
        lambda episode: types.SimpleNamespace(**episode, infos={"name": "text"}),
    ],
)
def test_ordinary_variety_gives_the_same_buffer(build, changed):
    env = build("Pendulum-v1", 2)
    clean, varied = (ReplayBuffer(env, 8, seed=0) for _ in range(2))
    clean.add_episode(swing())
    varied.add_episode(changed(swing()))
    np.testing.assert_equal(varied.get_state(), clean.get_state())


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_list_is_by_step_even_if_it_has_as_many_rows_as_a_tuple_has_parts(build, steps):
    env = build(lambda: Echo(spaces.Dict(pair=spaces.Tuple([spaces.Discrete(9)] * 2))), 2)
    pairs = [(2 * time, 2 * time + 1) for time in range(steps + 1)]

    def stored(arranged):
        buffer = ReplayBuffer(env, 8, seed=0)
        rows = {"observations": arranged(pairs), "actions": arranged(pairs[1:])}
        buffer.add_episode(swing(steps) | rows)
        return buffer.get_state()

    clean = stored(lambda rows: {"pair": tuple(np.transpose(rows))})
    assert clean["action.0"].tolist() == [2, 4, 6][:steps]
    np.testing.assert_equal(stored(lambda rows: {"pair": rows}), clean)
    np.testing.assert_equal(stored(lambda rows: [{"pair": row} for row in rows]), clean)
    for unclear in (tuple, lambda rows: list(map(list, rows)), lambda rows: [*rows[1:], (0,)]):
        with pytest.raises(TypeError, match=r"observation\['pair'\] must be a tuple of 2 parts"):
            stored(lambda rows, unclear=unclear: {"pair": unclear(rows)})


def test_a_bad_episode_is_refused_and_nothing_is_stored(build):
    buffer, good = ReplayBuffer(build("Pendulum-v1", 2), 8), swing()
    buffer.add_episode(swing(8))
    before = buffer.get_state()
    for episode, message in [
        (good | {"observations": good["observations"][:4]}, "must have 5 rows, got 4. The final"),
        (good | {"actions": good["actions"][:3]}, "4 rewards, so action must have 4 rows, got 3"),
        (good | {"truncations": [False] * 5}, "truncations must have 4 rows, got 5"),
        (good | {"actions": good["actions"][:, 0]}, r"action must have shape \(4, 1\)"),
        (good | {"actions": [[0], [0], [np.nan], [0]]}, "action must be a number.*in step 2"),
        (good | {"rewards": [0, np.nan, 0, 0]}, "reward must be a number.*nan in step 1"),
        (good | {"rewards": 1.0}, "rewards must be an array or a list"),
        (good | {"terminations": [0, 0, 0, 2]}, "terminations holds 2"),
        (good | {"terminations": [0, 1, 0, 0]}, "ends in step 1.*a call of its own"),
        (swing(9), "capacity of 8, and this one has 9"),
        (swing(0), "this one has 0"),
        ({"observations": good["observations"]}, r"this dict lacks \['actions'"),
        ([good], "this list lacks"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            buffer.add_episode(episode)
        np.testing.assert_equal(buffer.get_state(), before)


def test_values_beyond_a_box_are_stored_and_filtered_keys_are_left_out(build):
    box = spaces.Box(-1, 1, (1,))
    buffer = ReplayBuffer(build(lambda: Echo(spaces.Dict(a=spaces.Dict(x=box))), 2), 8, seed=0)
    seen = {"a": {"x": np.float32([[1.04], [-7]]), "y": [0, 0]}, "mission": ["go", "go"]}
    episode = swing(1) | {"observations": seen, "actions": {"a": {"x": [[1.5]]}}}
    by_step = [{"a": {"x": x}, "mission": "go"} for x in seen["a"]["x"]]
    for observations in (seen, by_step):
        buffer.add_episode(episode | {"observations": observations})
    batch = in_order(buffer)
    for key, value in [("observation", 1.04), ("next_observation", -7), ("action", 1.5)]:
        assert_same(batch[key], {"a": {"x": np.float32([[value]] * 2)}})
    with pytest.raises(TypeError, match="action must be a dict with the keys"):
        buffer.add_episode(episode | {"actions": episode["actions"] | {"b": [0]}})


def test_a_hook_for_rewards_does_not_hide_the_cells_beneath_it(build):
    class Doubles(Wrapper):
        def reward(self, reward):
            return 2 * reward

    buffer = ReplayBuffer(Doubles(FrameStackEnv(RescaleAction(build("Pendulum-v1", 2)), 2)), 8)
    buffer.add_episode(swing(1) | {"actions": [[1.0]]})
    batch = numpy(buffer.sample(1))
    assert (batch["action"].item(), batch["observation"].shape) == (0.5, (1, 2, 3))


def test_discrete_values_may_be_floats_but_must_be_in_the_space(build):
    buffer = ReplayBuffer(build(lambda: Echo(spaces.Discrete(3, start=1)), 2), 8)
    episode = swing(1) | {"observations": [1, 3]}
    for action, message in [(0, "must lie in Discrete"), (1.5, "cannot represent")]:
        with pytest.raises(ValueError, match=message):
            buffer.add_episode(episode | {"actions": [action]})
    buffer.add_episode(episode | {"actions": [3.0]})
    assert_same(buffer.sample(1)["action"], np.int32([3]))


def test_declared_extras_must_come_with_an_episode(build):
    buffer = ReplayBuffer(build("Pendulum-v1", 2), 8, extras={"is_shown": spaces.Discrete(2)})
    with pytest.raises(ValueError, match=r"episode's \"extras\" lack \['is_shown'\]"):
        buffer.add_episode(swing())
    buffer.add_episode(swing() | {"extras": {"is_shown": [1] * 4}})
    assert buffer.sample(1)["extras"]["is_shown"] == 1


def episode_in(trajectory, **flags):
    """Of the only instance, whose trajectory is one episode."""
    steps, info = map_leaves(lambda x: x[:, 0], (trajectory, trajectory["info"]))
    return {
        "observations": map_leaves(
            lambda x, y: np.concatenate([x[:1], y]), steps["observation"], info["next_observation"]
        ),
        "actions": steps["action"],
        "rewards": steps["reward"],
        "terminations": info[flags.get("terminations", "terminated")],
        "truncations": info[flags.get("truncations", "truncated")],
    }


@pytest.mark.parametrize("num_envs", [None, 1])
def test_an_instances_own_episode_is_stored_as_the_wrapper_cells_would_show_it(build, num_envs):
    options = {"seed": 0, "autoreset": True, "env_kwargs": {"max_episode_steps": 5}}
    plain, inner = build("Pendulum-v1", 1, **options), build("Pendulum-v1", num_envs, **options)
    stacked = FrameStackEnv(RescaleAction(FrameStackEnv(inner, 2)), 3)
    env = RewardNormEnv(ObsNormEnv(stacked, warmup=0))
    live, shown = (ReplayBuffer(env, 9, 2, GAMMA, seed=0) for _ in range(2))
    trajectory = Rollout(env, random_policy(env), 5)(env.reset())[1]
    live.add(trajectory)
    actions = iter(2 * trajectory["action"].reshape(5, 1, 1))
    shown.add_episode(
        episode_in(numpy(Rollout(plain, lambda _: next(actions), 5)(plain.reset())[1]))
    )
    assert_same(shown.sample(50), live.sample(50), 1e-5)
    assert_same(shown.sample_sequences(9, 4), live.sample_sequences(9, 4), 1e-5)


def test_a_teams_episode_has_flags_for_each_agent(build):
    env, moves = build(Race(max_steps=4, jit=False), 1), [[2, 1], [2, 1], [0, 1], [0, 0]]
    live, shown = (ReplayBuffer(env, 9, 2, GAMMA, seed=0) for _ in range(2))
    trajectory = numpy(Rollout(env, lambda _: Tensor([moves.pop(0)]), 4)(env.reset())[1])
    live.add(trajectory)
    flags = {"terminations": "agent_terminated", "truncations": "agent_truncated"}
    shown.add_episode(episode_in(trajectory, **flags))
    assert_same(shown.sample(50), live.sample(50))
    assert_same(shown.sample_sequences(9, 4), live.sample_sequences(9, 4))


@pytest.mark.slow_to_compile
@pytest.mark.parametrize(("game", "mode"), [(Knockout, "eager"), (Nim(), "eager"), (Nim(), "jit")])
def test_a_game_in_turns_sums_each_players_rewards_over_everyones_moves(build, game, mode):
    env = build(game, 2, seed=0)
    rollout, buffer = Rollout(env, random_policy(env), 13), ReplayBuffer(env, 99, 3, GAMMA, seed=0)

    def step(trajectory):
        buffer.add(trajectory)
        return buffer.sample(200)

    trajectory = rollout(env.reset())[1]
    steps, batch = numpy(trajectory), in_mode(mode, step)(trajectory)
    assert (batch["reward"] > 0).any() and (batch["reward"] < 0).any()
    for row, number in enumerate(batch["index"]):
        first, instance = divmod(number, 2)
        last = first
        while last < min(first + 2, 12) and not steps["done"][last, instance]:
            last += 1
        moves = range(first, last + 1)
        discount = GAMMA ** len(moves) * ~steps["info"]["terminated"][last, instance]
        expected = {
            "reward": sum(GAMMA ** (at - first) * steps["reward"][at, instance] for at in moves),
            "discount": np.full(len(env.agents), discount, np.float32),
            "observation": pick(steps["observation"], first, instance),
            "next_observation": pick(steps["info"]["next_observation"], last, instance),
        }
        assert_same({key: pick(batch[key], row) for key in expected}, expected)


def pick(nest, *index):
    return map_leaves(lambda array: array[index], nest)


def test_a_whole_game_can_be_added_as_an_episode(build):
    env = build(Nim(), 1)
    live, shown = (ReplayBuffer(env, 9, 2, GAMMA, seed=0) for _ in range(2))
    trajectory = numpy(Rollout(env, lambda _: Tensor([2]), 5)(env.reset())[1])
    live.add(trajectory)
    shown.add_episode(episode_in(trajectory))
    assert in_order(shown)["reward"].tolist() == [[0, 0]] * 3 + [[GAMMA, -GAMMA], [1, -1]]
    assert_same(in_order(shown), in_order(live))
