"""Transitions and sequences against a list of steps, over long random histories."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor
from scipy import stats

from mindspore_envs import ObsNormEnv, ReplayBuffer, Rollout, Space, make
from mindspore_envs.core.nests import leaves, map_leaves
from mindspore_envs.replay import pool
from tests.scripted import Echo
from tests.support import assert_same, in_mode, numpy

SPACE = spaces.Dict(frames=spaces.Box(0, 255, (3, 64), np.uint8), tag=spaces.Box(0, 1e6, ()))
EXTRAS = {"state": spaces.Tuple([spaces.Box(0, 1e6, (2,))])}
WIDTH, GAMMA = 3, 0.5


@pytest.fixture(scope="module")
def env():
    with make(lambda: Echo(SPACE), WIDTH, backend="process", num_workers=1, max_restarts=1) as env:
        yield env


def stacked(rows):
    return map_leaves(lambda *parts: np.array(parts), *rows)


class History:
    """Random steps, and what a buffer should make of them. A step's action has its number."""

    def __init__(self, seed, capacity):
        self.rng, self.capacity = np.random.default_rng(seed), capacity
        self.steps, self.newest = [], [None] * WIDTH
        self.now = [self.start() for _ in range(WIDTH)]

    def frame(self):
        """Few kinds, so that frames and stacks are often equal by chance."""
        return np.uint8([7] * 63 + [self.rng.integers(3)])

    def start(self):
        first = self.frame()
        padding = [[first, first], [0 * first] * 2, [self.frame(), self.frame()]]
        frames = [*padding[self.rng.integers(3)], first]
        return {"frames": np.array(frames), "tag": np.float32(self.rng.integers(2))}

    def after(self, seen):
        if self.rng.random() < 0.1:  # The stack does not shift.
            return self.start()
        return self.start() | {"frames": np.array([*seen["frames"][1:], self.frame()])}

    def step(self, seen, event, before):
        number = np.float32(len(self.steps))
        step = {"observation": seen, "following": self.after(seen), "event": event, "next": None}
        step["action"] = self.start() | {"tag": number}
        step["reward"], step["extras"] = number % 5, {"state": (np.float32([number, 1]),)}
        could_go_on = before and before["event"] in ("on", "reset") and event != "restarted"
        if could_go_on and all(np.array_equal(before["following"][x], seen[x]) for x in seen):
            before["next"] = step
        self.steps.append(step)
        return step

    def trajectory(self, length):
        rows, events = [], ["on"] * 16 + ["terminated", "truncated", "reset", "restarted"]
        for _ in range(length):
            for at, event in enumerate(self.rng.choice(events, WIDTH)):
                step = self.newest[at] = self.step(self.now[at], event, self.newest[at])
                self.now[at] = step["following"] if event == "on" else self.start()
            rows.append(stacked([step | {"next": 0} for step in self.newest]))
        rows = stacked(rows)
        info = {key: rows["event"] == key for key in ("terminated", "restarted")}
        rows["info"] = info | {"next_observation": rows["following"]}
        return rows | {"done": ~np.isin(rows["event"], ["on", "reset"])}

    def episode(self, length):
        # It may begin just where a live instance stands, and is still no part of its episode.
        steps, seen = [None], self.now[0]
        for event in ["on"] * (length - 1) + [self.rng.choice(["on", "terminated", "truncated"])]:
            steps.append(self.step(seen, event, steps[-1]))
            seen = steps[-1]["following"]
        rows = stacked([step | {"next": 0} for step in steps[1:]])
        return {
            "observations": stacked([step["observation"] for step in steps[1:]] + [seen]),
            "actions": rows["action"],
            "rewards": rows["reward"],
            "terminations": rows["event"] == "terminated",
            "truncations": rows["event"] == "truncated",
            "extras": rows["extras"],
        }

    def held(self):
        numbers = range(len(self.steps))[-self.capacity :]
        return {number for number in numbers if self.steps[number]["event"] != "restarted"}

    def window(self, number, length):
        window = [self.steps[number]]
        while len(window) < length and window[-1]["next"]:
            window.append(window[-1]["next"])
        return window

    def transition(self, number, n_step):
        window = self.window(number, n_step)
        reward = sum(GAMMA**at * step["reward"] for at, step in enumerate(window))
        return {key: window[0][key] for key in ("observation", "action", "extras")} | {
            "reward": np.float32(reward),
            "discount": np.float32(GAMMA ** len(window) * (window[-1]["event"] != "terminated")),
            "next_observation": window[-1]["following"],
        }

    def sequence(self, number, length):
        window, rows = self.window(number, length), []
        for time in range(length):
            step, is_valid = window[min(time, len(window) - 1)], time < len(window)
            stops = step["event"] == "terminated"
            row = {key: step[key] for key in ("observation", "action", "extras")}
            row["info"] = {"terminated": stops, "next_observation": step["following"]}
            row["reward"] = np.float32(step["reward"] * is_valid)
            row["discount"] = np.float32(GAMMA * (is_valid and not stops))
            rows.append(row | {"done": step["next"] is None, "valid": is_valid})
        return stacked(rows)

    def check_transitions(self, batch, n_step):
        numbers = batch["action"]["tag"].astype(int)
        assert set(numbers) <= self.held()
        expected = stacked([self.transition(number, n_step) for number in numbers])
        assert_same(
            batch, expected | {"index": numbers.astype(np.int64), "weight": batch["weight"]}
        )

    def check_sequences(self, batch, length):
        numbers = batch["action"]["tag"][0].astype(int)
        assert set(numbers) <= self.held()
        by_row = stacked([self.sequence(number, length) for number in numbers])
        expected = map_leaves(lambda array: array.swapaxes(0, 1), by_row)
        assert_same(
            batch, expected | {"index": numbers.astype(np.int64), "weight": batch["weight"]}
        )


@pytest.mark.parametrize(("seed", "rows"), list(enumerate([1, 2, 5, 9, 16, 40])))
def test_every_sample_is_what_a_list_of_steps_gives(env, seed, rows, monkeypatch):
    monkeypatch.setattr(pool, "_MOVED_BYTES", 999)  # A pool that grows then moves in many parts.
    history, n_step = History(seed, rows * WIDTH), 1 + seed % 4
    rng = history.rng

    def build():
        return ReplayBuffer(env, rows * WIDTH, n_step, GAMMA, seed % 2, seed=0, extras=EXTRAS)

    buffer = build()
    for turn in range(90):
        if rng.random() < 0.25:
            buffer.add_episode(history.episode(rng.integers(1, min(rows * WIDTH, 20) + 1)))
        else:
            buffer.add(history.trajectory(rng.integers(1, min(rows, 6) + 1)))
        assert int(buffer.size()) == len(history.held())
        if not history.held():
            continue
        history.check_transitions(numpy(buffer.sample(24)), n_step)
        length = int(rng.integers(1, 9))
        history.check_sequences(numpy(buffer.sample_sequences(6, length)), length)
        if turn % 25 == 24:
            saved, expected = buffer.get_state(), buffer.sample(24)
            buffer = build() if turn < 30 else copy.deepcopy(buffer)
            buffer.add(History(9, 9).trajectory(1))
            buffer.set_state(saved)
            np.testing.assert_equal(buffer.get_state(), saved)
            assert_same(buffer.sample(24), expected)
    assert set(numpy(buffer.sample(4000)["index"])) == history.held()


def test_a_sample_shares_no_memory_with_the_buffer_or_another_sample(build):
    env = ObsNormEnv(build("CartPole-v1", 2, seed=0))
    buffer = ReplayBuffer(env, 9, seed=0)
    buffer.add(Rollout(env, lambda _: Tensor([0, 1]), 3)(env.reset())[1])
    before = buffer.get_state()
    draws = [buffer.sample(4), buffer.sample_sequences(4, 1)]
    draws += [buffer.sample(4), buffer.sample_sequences(4, 1)]
    arrays = leaves(numpy(draws))
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))
    for array in arrays:
        array[...] = 1
    np.testing.assert_equal(buffer.get_state() | {"stream": before["stream"]}, before)


@pytest.mark.slow
def test_sampling_behind_a_normaliser_compiles_with_no_warning(build, capfd):
    env = ObsNormEnv(build("CartPole-v1", 2, seed=0))
    compiled, eager = (ReplayBuffer(env, 9, seed=0) for _ in range(2))
    trajectory = Rollout(env, lambda _: Tensor([0, 1]), 3)(env.reset())[1]
    compiled.add(trajectory), eager.add(trajectory)

    def draw():
        return compiled.sample(4), compiled.sample_sequences(4, 2)

    assert_same(in_mode("jit", draw)(), (eager.sample(4), eager.sample_sequences(4, 2)))
    assert "side effect" not in capfd.readouterr().err


def test_a_pool_that_was_unpickled_still_grows():
    rows, filling = pool.Pool([np.zeros(99)], 0, 0), pool.Filling(1, 10**6)
    (place,) = rows.claim(1, list, filling)
    rows.columns[0][place] = 5
    rows = pickle.loads(pickle.dumps(rows, 5))
    assert place not in rows.claim(999, lambda: [place], filling)
    assert (rows.columns[0][place] == 5).all()


def test_rollouts_that_come_out_of_order_or_lack_a_step_are_not_joined(env):
    history = History(0, 99)
    first, _, third, fourth = (history.trajectory(3) for _ in range(4))
    for step in history.steps:
        number = step["action"]["tag"]
        if step["next"] and step["next"]["action"]["tag"] // 9 != number // 9:
            step["next"] = None
    buffer = ReplayBuffer(env, 99, 4, GAMMA, seed=0, extras=EXTRAS)
    for trajectory in (first, fourth, third):
        buffer.add(trajectory)
    batch = numpy(buffer.sample(500))
    history.check_transitions(batch | {"index": batch["action"]["tag"].astype(np.int64)}, 4)


@pytest.mark.slow_to_compile
def test_episodes_extras_and_sequences_work_in_either_mode(env, either_mode):
    history = History(1, 30)
    buffer = ReplayBuffer(env, 30, 2, GAMMA, prioritized=True, seed=0, extras=EXTRAS)

    def step(trajectory, episode):
        buffer.add(trajectory)
        buffer.add_episode(episode)
        sequences = buffer.sample_sequences(20, 5)
        buffer.update_priorities(sequences["index"], sequences["reward"].sum(0))
        return buffer.sample(20), sequences

    run = in_mode(either_mode, step)
    for _ in range(3):
        trajectory = history.trajectory(4)
        trajectory = {key: trajectory[key] for key in trajectory if key not in ("event", "next")}
        batch, sequences = run(*map_leaves(Tensor, (trajectory, history.episode(5))))
        history.check_transitions(batch, 2)
        history.check_sequences(sequences, 5)


def test_sequences_are_drawn_by_the_priority_of_their_first_step(env):
    buffer = ReplayBuffer(env, 9, prioritized=True, alpha=1, seed=0)
    buffer.add_episode(History(0, 9).episode(4))
    first = numpy(buffer.sample_sequences(99, 3))
    buffer.update_priorities(first["index"], 1 + first["action"]["tag"][0])
    batch = numpy(buffer.sample_sequences(4000, 3, beta=1))
    starts = batch["action"]["tag"][0].astype(int)
    assert stats.chisquare(np.bincount(starts), [400, 800, 1200, 1600]).pvalue > 1e-3
    assert_same(batch["weight"], np.float32(1 / (1 + starts)), 1e-5)


def test_a_rollouts_declared_extras_are_kept_and_the_others_dropped(build):
    env = build("CartPole-v1", 2, seed=0)

    def policy(observation):
        action = env.action_space.sample()
        return action, {"twice": 2 * observation, "choice": action, "unwanted": action}

    extras = {"twice": Space(spaces.Box(-9, 9, (4,))), "choice": env.action_space}
    buffer = ReplayBuffer(env, 9, seed=0, extras=extras)
    buffer.add(Rollout(env, policy, 3)(env.reset())[1])
    for batch in numpy([buffer.sample(9), buffer.sample_sequences(9, 2)]):
        assert_same(batch["extras"], {"twice": 2 * batch["observation"], "choice": batch["action"]})


def test_mistakes_with_extras_and_sequences_are_refused(env):
    buffer, trajectory = ReplayBuffer(env, 9, extras=EXTRAS), History(0, 9).trajectory(2)
    with pytest.raises(ValueError, match="buffer is empty"):
        buffer.sample_sequences(1, 1)
    buffer.add(trajectory)
    before, short = buffer.get_state(), {"state": (np.zeros((2, WIDTH, 1)),)}
    for call, message in [
        (lambda: buffer.add(trajectory | {"extras": {}}), r"lack \['state'\]"),
        (lambda: buffer.add(trajectory | {"extras": short}), r"extras\['state'\]\[0\] must have"),
        (lambda: buffer.sample_sequences(10**6, 10**6), "GiB.*Lower batch_size or length"),
        (lambda: buffer.sample_sequences(np.int32(2**30), np.int32(2**30)), "GiB"),
        (lambda: buffer.sample_sequences(2, 0), "length must be at least 1"),
        (lambda: buffer.sample_sequences(2, Tensor(2)), "length must be a Python integer"),
        (lambda: buffer.sample_sequences(1.0, 1), "batch_size must be an integer"),
        (lambda: buffer.set_state(ReplayBuffer(env, 9).get_state()), "extras space is"),
        (lambda: ReplayBuffer(env, 9, extras=["state"]), "extras must be a dict"),
        (lambda: ReplayBuffer(env, 9, extras={"state": (2,)}), "must be a Gymnasium space"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    np.testing.assert_equal(buffer.get_state(), before)


def test_a_state_that_refers_to_what_it_lacks_is_refused(env):
    buffer = ReplayBuffer(env, 30)
    buffer.add(History(0, 30).trajectory(4))
    before = buffer.get_state()
    changes = [("observation.0", -1), ("observation.0", before["frames.0"]), ("final.0", 999)]
    changes += [("links", 0), ("links", -99), ("links", 12), ("live", 15), ("live", 9)]
    for key, value in changes:
        array = np.array(before[key])
        array.flat[0] = value
        with pytest.raises(ValueError, match="damaged"):
            buffer.set_state(before | {key: array})
        np.testing.assert_equal(buffer.get_state(), before)
