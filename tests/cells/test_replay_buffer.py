"""`ReplayBuffer`, against a reference made of lists."""

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from mindspore import nn
from scipy import stats

from mindspore_envs import (
    Actor,
    FrameStackEnv,
    ObsNormEnv,
    ReplayBuffer,
    RescaleAction,
    RewardNormEnv,
    Rollout,
    Wrapper,
    jit,
    make,
)
from mindspore_envs.checking import random_policy
from mindspore_envs.core.nests import map_leaves
from tests.scripted import Echo
from tests.scripted.compiled import Race
from tests.scripted.teams import Relay
from tests.support import assert_same, in_mode, numpy

NESTED = spaces.Dict(tag=spaces.Box(0, 9999, ()), rest=spaces.Tuple([spaces.Discrete(7)]))
WIDTH, GAMMA = 2, 0.5


@pytest.fixture(scope="module")
def nested():
    """Observations and actions both lie in `NESTED`."""
    with make(lambda: Echo(NESTED), WIDTH, backend="process", num_workers=1, max_restarts=1) as env:
        yield env


def in_nest(tags):
    tags = np.asarray(tags, np.float32)
    return {"tag": tags, "rest": ((tags % 7).astype(np.int32),)}


def history_of(events):
    """A row for each step, in which every observation has a tag of its own."""
    tags, rows = iter(range(WIDTH, 9999)), []
    now = list(range(WIDTH))
    for step in events:
        following = [next(tags) for _ in step]
        rows.append({"seen": now, "following": following, "events": step})
        now = [
            at if event == "on" else next(tags) for at, event in zip(following, step, strict=True)
        ]
    return rows


def trajectory_of(rows):
    seen, following, events = (np.array([row[key] for row in rows]) for key in rows[0])
    info = {"terminated": events == "terminated", "restarted": events == "restarted"}
    return {
        "observation": in_nest(seen),
        "action": in_nest(seen + 1),
        "reward": seen % 5,
        "done": ~np.isin(events, ["on", "reset"]),
        "info": info | {"next_observation": in_nest(following)},
    }


def transitions_in(rows, n_step):
    found = {}
    for time, row in np.ndindex(len(rows), WIDTH):
        window = []
        for step in rows[time : time + n_step]:
            if step["events"][row] == "restarted":
                break
            window.append({key: values[row] for key, values in step.items()})
            if window[-1]["events"] != "on":
                break
        if window:
            reward = sum(GAMMA**at * (step["seen"] % 5) for at, step in enumerate(window))
            discount = GAMMA ** len(window) * (window[-1]["events"] != "terminated")
            found[window[0]["seen"]] = reward, window[-1]["following"], discount
    return found


EVENT = st.sampled_from(["on"] * 4 + ["terminated", "truncated", "reset", "restarted"])
CALLS = st.lists(st.lists(st.tuples(*[EVENT] * WIDTH), min_size=1, max_size=9), min_size=1)


@pytest.mark.parametrize("prioritized", [False, True])
@given(CALLS, st.integers(1, 24), st.integers(1, 4))
def test_it_holds_what_a_list_would(nested, prioritized, calls, length, n_step):
    def build():
        return ReplayBuffer(nested, length * WIDTH + 1, n_step, GAMMA, prioritized, seed=0)

    buffer, rows, added = build(), history_of([step for call in calls for step in call]), 0
    for call in calls:
        buffer.add(trajectory_of(rows[added : added + len(call)]))
        added += len(call)
        expected = transitions_in(rows[:added][-length:], n_step)
        assert int(buffer.size()) == len(expected)
        if not expected:
            continue
        saved, batch = buffer.get_state(), numpy(buffer.sample(1000))
        tags = batch["observation"]["tag"]
        got = zip(batch["reward"], batch["next_observation"]["tag"], batch["discount"], strict=True)
        assert set(zip(tags, got, strict=True)) == set(expected.items())
        assert_same(batch["action"], in_nest(tags + 1))
        assert_same(batch["next_observation"], in_nest(batch["next_observation"]["tag"]))
        if len(call) % 2:
            buffer = build()
            buffer.set_state(saved)
            assert_same(buffer.sample(1000), batch)


def test_draws_follow_the_priorities_and_a_stale_index_is_dropped(nested):
    buffer = ReplayBuffer(nested, 600, prioritized=True, alpha=0.5, seed=0)
    rows = history_of([("on", "on")] * 301)
    buffer.add(trajectory_of(rows[:300]))
    first = numpy(buffer.sample(20_000))
    buffer.add(trajectory_of(rows[300:]))
    buffer.update_priorities(first["index"], -((1 + first["observation"]["tag"] % 4) ** 2))
    batch = numpy(buffer.sample(60_000, beta=ms.Tensor(0.5)))
    tags, counts = np.unique(batch["observation"]["tag"], return_counts=True)
    assert tags.tolist() == list(range(2, 602))
    # The two newest took the places of tags 0 and 1, and have the first priority still.
    priorities = np.where(tags < 600, 1 + tags % 4, 1).astype(float)
    assert stats.chisquare(counts, priorities / priorities.sum() * 60_000).pvalue > 1e-3
    drawn = priorities[batch["observation"]["tag"].astype(int) - 2]
    assert_same(batch["weight"], (drawn**-0.5).astype(np.float32), 1e-5)


def test_a_time_limit_ends_a_sum_even_if_the_next_episode_looks_the_same(nested):
    rows = history_of([("truncated", "on"), ("on", "on")])
    rows[1]["seen"] = rows[0]["following"]
    buffer = ReplayBuffer(nested, 9, n_step=2, gamma=GAMMA, seed=0)
    buffer.add(trajectory_of(rows))
    batch = numpy(buffer.sample(99))
    order = np.unique(batch["index"], return_index=True)[1]
    assert batch["reward"][order].tolist() == [0, 1 + GAMMA * 3, 2, 3]
    assert batch["discount"][order].tolist() == [GAMMA, GAMMA**2, GAMMA, GAMMA]


def test_each_agent_has_its_own_discount(build):
    env = build(Race(max_steps=4, jit=False), 1)
    buffer = ReplayBuffer(env, 9, n_step=2, gamma=GAMMA, seed=0)
    moves = iter([[[2, 1]], [[2, 1]], [[0, 1]], [[0, 0]]])
    buffer.add(Rollout(env, lambda _: ms.Tensor(next(moves)), 4)(env.reset())[1])
    batch = numpy(buffer.sample(99))
    order = np.unique(batch["index"], return_index=True)[1]
    assert batch["discount"][order].tolist() == [[0, 0.25]] * 3 + [[0, 0.5]]
    assert batch["reward"][order].tolist() == [[3, 1.5], [2, 1.5], [0, 1], [0, 0]]
    assert batch["next_observation"]["state"][order].tolist() == [[4, 2]] + [[4, 3]] * 3


@pytest.mark.slow_to_compile
@pytest.mark.parametrize(
    ("mode", "inference"), [("eager", "graph"), ("eager", "host"), ("jit", "graph")]
)
def test_behind_normalisers_it_stores_raw_values(build, mode, inference):
    options = {"seed": 0, "env_kwargs": {"max_episode_steps": 3}}
    observed = ObsNormEnv(build("Pendulum-v1", 2, **options), warmup=0)
    paid, raw = RewardNormEnv(observed), RescaleAction(build("Pendulum-v1", 2, **options))
    env = RescaleAction(paid)
    actor = Actor(nn.Dense(3, 1), env.action_space, seed=0)
    rollout = Rollout(env, actor, 2, ["terminated", "next_observation"], inference)
    buffer = ReplayBuffer(env, 99, prioritized=True, seed=0)

    def step(observation):
        observation, trajectory = rollout(observation)
        buffer.add(trajectory)
        batch = buffer.sample(200)
        buffer.update_priorities(batch["index"], batch["weight"])
        return observation, trajectory["action"], batch, buffer.size()

    observation, seen, steps, compiled = env.reset(), raw.reset(), [], in_mode(mode, step)
    for _ in range(3):
        observation, actions, batch, size = compiled(ms.Tensor(observation))
        for action in actions:
            following, reward, _, info = raw.step_with_info(action)
            steps.append(numpy((seen, reward, info["next_observation"])))
            seen = following
    seen, reward, following = (np.concatenate(x)[batch["index"]] for x in zip(*steps, strict=True))
    assert size == len(set(batch["index"])) == 12
    assert_same(batch["observation"], observed.normalize(seen), 1e-5)
    assert_same(batch["next_observation"], observed.normalize(following), 1e-5)
    assert_same(batch["reward"], reward / np.float32(numpy(paid.statistics.var)) ** 0.5, 1e-5)


def normalized_goals(build):
    space = spaces.Dict(goal=spaces.Box(-9, 9, (2,)), tag=spaces.Discrete(5))
    env = RewardNormEnv(ObsNormEnv(build(lambda: Echo(space), 2, seed=0), warmup=0))
    return env, Rollout(env, random_policy(env), 4)(env.reset())[1]


def test_a_change_to_normalised_values_is_refused(build):
    env, steps = normalized_goals(build)
    buffer, steps = ReplayBuffer(env, 99), numpy(steps)
    following = steps["info"]["next_observation"]
    mirrored = {"next_observation": following | {"goal": -following["goal"]}}
    for change, name in [
        ({"reward": steps["reward"] + 5}, "reward"),
        ({"observation": following}, r"observation\['goal'\]"),
        ({"info": steps["info"] | mirrored}, r"next_observation\['goal'\]"),
    ]:
        for method in (buffer.add, buffer.unnormalized):
            with pytest.raises(ValueError, match=rf"'s {name} was changed.*buffer.unnormalized"):
                method(steps | change)
    assert buffer.size() == 0
    buffer.add(
        map_leaves(lambda x: x[1:, ::-1].astype(float if x.dtype == "f" else x.dtype), steps)
    )
    assert buffer.size() == 6

    steps = normalized_goals(build)[1]
    steps["reward"] += 5
    with pytest.raises(ValueError, match="reward was changed"):
        buffer.add(steps)


def test_a_bonus_and_a_new_goal_are_stored_behind_normalisers(build, either_mode):
    env, steps = normalized_goals(build)
    buffer = ReplayBuffer(env, 99, seed=0)

    def add(steps):
        steps = buffer.unnormalized(steps)
        steps["reward"] = steps["reward"] + 5
        steps["observation"]["goal"] = steps["observation"]["goal"] * 0 + 3
        buffer.add(steps)
        return buffer.size()

    assert in_mode(either_mode, add)(steps) == 8
    stored = buffer.get_state()
    assert stored["reward"].tolist() == [6] * 8
    assert stored["observation.0"].tolist() == [[3, 3]] * 8
    batch = buffer.sample(50)
    actions = steps["action"]["goal"].reshape(8, 2)[batch["index"]]
    echoed = env.env.normalize(batch["next_observation"] | {"goal": actions})
    assert_same(batch["next_observation"], echoed, 1e-5)


def test_mistakes_are_refused_and_change_nothing(build):
    env = build("CartPole-v1", autoreset=True, seed=0)
    buffer = ReplayBuffer(env, 9, prioritized=True)
    with pytest.raises(ValueError, match="buffer is empty"):
        buffer.sample(1)
    trajectory = numpy(Rollout(env, random_policy(env), 3)(env.reset())[1])
    buffer.add(map_leaves(lambda x: x.astype(np.float64) if x.dtype == "f" else x, trajectory))
    before = buffer.get_state()
    np.savez("short.npz", **before | {"reward": before["reward"][:2]})
    for call, message in [
        (lambda: buffer.add(trajectory | {"info": {}}), r"keep=\['terminated', 'next_observ"),
        (lambda: buffer.add(trajectory | {"reward": np.zeros(2)}), r"reward must have shape \(3,"),
        (lambda: buffer.update_priorities([0, 1], [5, np.nan]), "must be finite"),
        (lambda: buffer.update_priorities([0, 3], [5, 5]), "what this buffer's sample gave"),
        (lambda: buffer.update_priorities([0, 1], [[5], [5]]), "one number for each"),
        (lambda: buffer.sample(1, beta=2), "beta must be"),
        (lambda: buffer.set_state("short.npz"), "reward has shape"),
        (lambda: buffer.set_state(ReplayBuffer(env, 8).get_state()), "8 transitions"),
        (lambda: ReplayBuffer(env, 9).update_priorities([], []), "prioritized=True"),
        (lambda: ReplayBuffer(env, 10**12), r"would need at least [\d,]+ GiB"),
        (lambda: ReplayBuffer(ObsNormEnv(env), 9).add(trajectory), "same, outermost"),
        (lambda: ReplayBuffer(FrameStackEnv(ObsNormEnv(env)), 9), "FrameStackEnv.*outside it"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    np.testing.assert_equal(buffer.get_state(), before)
    stacked = ObsNormEnv(FrameStackEnv(env))
    buffer = ReplayBuffer(stacked, 9)
    buffer.add(Rollout(stacked, random_policy(stacked), 3)(stacked.reset())[1])
    assert buffer.sample(5)["observation"].shape == (5, 4, 4)


def test_an_agent_that_is_cut_short_has_a_value_beyond_that_very_step(build):
    class AllCutShort(Relay):
        def step(self, actions):
            observations, rewards, terminated, truncated, infos = super().step(actions)
            left = {agent: terminated[agent] or truncated[agent] for agent in actions}
            return observations, rewards, dict.fromkeys(actions, False), left, infos

    env = build(AllCutShort, 1)
    buffer = ReplayBuffer(env, 9, n_step=3, gamma=GAMMA, seed=0)
    buffer.add(Rollout(env, lambda _: ms.Tensor([[1, 1, 1]]), 3)(env.reset())[1])
    batch = numpy(buffer.sample(99))
    order = np.unique(batch["index"], return_index=True)[1]
    # Agent k leaves in step k, where it sees k + 2.
    seen = batch["next_observation"]["observation"][order, :, 0]
    assert seen.diagonal().tolist() == [2, 3, 4]
    assert batch["discount"][order].tolist() == (GAMMA * np.triu(np.ones((3, 3)))).tolist()


@pytest.mark.parametrize(
    ("gamma", "rewards", "sums"),
    [
        (0.5, [4, 4, -np.inf, 4], [-np.inf, -np.inf, -np.inf, 4]),
        (0.5, [4, 4, 4, -np.inf], [7, -np.inf, -np.inf, -np.inf]),
        (0.0, [4, -np.inf, np.inf, 2], [4, -np.inf, np.inf, 2]),
        (0.5, [4, np.inf, -np.inf, 2], [np.inf, np.inf, -np.inf, 2]),
        (0.5, [4, 4, 4, np.nan], [7, np.nan, np.nan, np.nan]),
    ],
)
def test_sums_of_rewards_hold_no_nan_that_was_not_stored(nested, gamma, rewards, sums):
    trajectory = trajectory_of(history_of([["on", "on"]] * 3 + [["terminated", "on"]]))
    trajectory["reward"] = np.repeat(np.float32(rewards)[:, None], WIDTH, 1)
    buffer = ReplayBuffer(nested, 20, n_step=3, gamma=gamma, seed=0)
    buffer.add(trajectory)
    batch = numpy(buffer.sample(200))
    assert_same(batch["reward"], np.float32(sums)[batch["index"] // WIDTH])


STEPPED = {
    "one instance": lambda build: build("CartPole-v1", seed=0, autoreset=True),
    "nested": lambda build: build("Blackjack-v1", 3, seed=0),
    "team": lambda build: build(Relay, 2, seed=0),
    "normalised": lambda build: RewardNormEnv(
        ObsNormEnv(FrameStackEnv(build("CartPole-v1", 3, seed=0), 2), warmup=6)
    ),
}


@pytest.mark.slow_to_compile
@pytest.mark.parametrize("name", STEPPED)
def test_adding_each_step_stores_what_adding_a_rollout_does(build, name, either_mode):
    env, twin = STEPPED[name](build), STEPPED[name](build)
    by_step, whole, policy = ReplayBuffer(env, 200), ReplayBuffer(twin, 200), random_policy(env)

    def step(observation):
        action = policy(observation)
        following, reward, done, info = env.step_with_info(action)
        by_step.add_step(observation, action, reward, done, info)
        return following

    observation, take = env.reset(), jit(step, enabled=either_mode == "jit")
    for _ in range(30):
        observation = take(observation)
    whole.add(Rollout(twin, random_policy(twin), 30)(twin.reset())[1])
    assert by_step.size() == 30 * env.num_envs
    for key, column in whole.get_state().items():
        if key != "stream":
            assert_same(by_step.get_state()[key], column)


def test_a_step_takes_lists_and_extras_and_a_bad_one_stores_nothing(build):
    env = build("CartPole-v1", 2, seed=0)
    buffer, seen = ReplayBuffer(env, 10, extras={"value": spaces.Box(-9, 9, ())}), env.reset()
    _, reward, done, info = env.step_with_info([0, 1])
    for wrong, problem in [
        ((seen, [0, 1], reward, done, None, {"value": [2, 2]}), "step_with_info gives"),
        ((seen, [0], reward, done, info, {"value": [2, 2]}), r"action must have shape \(2,\)"),
        ((seen, [0, 1], reward, done, info), "lack.*value"),
    ]:
        with pytest.raises(ValueError, match=problem):
            buffer.add_step(*wrong)
    assert buffer.size() == 0
    buffer.add_step(seen, [0, 1], [3, 3], [False, False], info, extras={"value": [2, 2]})
    batch = numpy(buffer.sample(4))
    assert (batch["reward"].tolist(), batch["extras"]["value"].tolist()) == ([3] * 4, [2] * 4)


def test_behind_normalisers_only_the_latest_step_is_taken_and_the_remedy_works(build):
    class Bonus(Wrapper):
        def reward(self, reward):
            return reward + 5

    env = RewardNormEnv(ObsNormEnv(Bonus(build("CartPole-v1", 2, seed=0))))
    buffer, first = ReplayBuffer(env, 10), env.reset()
    second, *early = env.step_with_info([0, 1])
    _, reward, done, info = env.step_with_info([0, 1])
    for wrong in [(first, [0, 1], *early), (second, [0, 1], reward + 5, done, info)]:
        with pytest.raises(ValueError, match="not of that step"):
            buffer.add_step(*wrong)
    buffer.add_step(second, [0, 1], reward, done, info)
    assert buffer.get_state()["reward"][:2].tolist() == [6, 6]
