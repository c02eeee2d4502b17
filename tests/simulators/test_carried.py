"""What lasts from one episode to the next is restored, or the state is refused."""

import array
import collections
import dataclasses
import datetime
import enum
import itertools
import logging
import random
import threading
import time
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.mujoco.inverted_pendulum_v5 import InvertedPendulumEnv
from minigrid.wrappers import ActionBonus, ImgObsWrapper, PositionBonus, ReseedWrapper
from mpe2 import simple_spread_v4
from pettingzoo.classic import leduc_holdem_v4

from mindspore_envs import EnvFailure, make_atari
from mindspore_envs.wrappers import MaxAndSkipEnv
from tests.backends import also_on_ray
from tests.scripted import Counter
from tests.scripted.carrying import Bonus, Dealer, Deals, DeclaredBonus
from tests.support import ROOT, assert_same, numpy


def play(env, steps, seed=0):
    env.action_space.seed(seed)
    return tuple(numpy(env.step_with_info(env.action_space.sample())) for _ in range(steps))


def check_resumes(env, other, before, after=30):
    """Into another batch, and back into the one that has gone on."""
    env.reset()
    play(env, before)
    np.savez("state.npz", **env.get_state())
    expected = play(env, after, seed=1)
    for target in (other, env):
        target.set_state("state.npz")
        assert_same(play(target, after, seed=1), expected)


def check_refuses(env, twin, state, message):
    """`env` goes on as its twin does, which is not given the state."""
    for each in (env, twin):
        each.reset()
        play(each, 4)
    with pytest.raises(ValueError, match=message) as caught:
        env.set_state(state)
    assert_same(play(env, 8), play(twin, 8))
    return caught.value


def state_after(env, steps):
    env.reset()
    play(env, steps)
    return env.get_state()


# Episodes last ten steps, so that 20 is the start of one, where there is nothing to play again.
@pytest.mark.parametrize("steps", [20, 23])
@pytest.mark.parametrize(
    ("source", "stack"),
    [
        ("Pendulum-v1", [wrappers.NormalizeObservation, wrappers.NormalizeReward]),
        ("MiniGrid-Empty-5x5-v0", [PositionBonus, ActionBonus, ImgObsWrapper]),
        ("MiniGrid-DoorKey-5x5-v0", [partial(ReseedWrapper, seeds=range(7)), ImgObsWrapper]),
        ("dm_control/cartpole-swingup-v0", []),
        ("Taxi-v4", [wrappers.RecordEpisodeStatistics]),
    ],
)
def test_known_classes_need_no_declaration(build, source, stack, steps):
    options = {"wrappers": stack, "env_kwargs": {"max_episode_steps": 10}, "resumable": True}
    check_resumes(build(source, 2, seed=0, **options), build(source, 2, **options), steps)


def test_a_team_resumes_at_the_start_of_an_episode(build):
    source = partial(simple_spread_v4.parallel_env, max_cycles=3)
    check_resumes(*(build(source, 2, resumable=True) for _ in range(2)), 6, 7)


def test_a_card_game_with_its_own_generator_resumes(build):
    env, other = (build(leduc_holdem_v4.env, 2, seed=seed, resumable=True) for seed in (0, 5))

    def go_on(each, seen):
        trace = []
        for _ in range(15):
            seen, reward, _ = numpy(each.step(seen["action_mask"].argmax(-1)))
            trace.append((seen, reward))
        return tuple(trace)

    seen = go_on(env, numpy(env.reset()))[-1][0]
    other.set_state(env.get_state())
    assert_same(go_on(other, seen), go_on(env, seen))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["serial", "process"])
def test_atari_resumes_with_sticky_actions_in_a_later_life_of_a_later_game(backend):
    with (
        make_atari("ALE/Breakout-v5", 1, seed=0, resumable=True) as env,
        make_atari("ALE/Breakout-v5", 1, backend=backend, resumable=True) as other,
    ):
        env.reset()
        while not play(env, 1)[0][3]["episode_over"]:
            pass
        while not play(env, 1)[0][2]:
            pass
        for steps in (0, 3):
            play(env, steps)
            other.set_state(env.get_state())
            expected = play(env, 220, seed=1)
            assert any(info["episode_over"] for *_, info in expected)
            assert_same(play(other, 220, seed=1), expected)


def test_generators_and_numbers_need_no_declaration(python_env):
    env, other = (python_env(Deals, 2, resumable=True) for _ in range(2))
    for steps in (0, 6, 7):
        check_resumes(env, other, steps, 8)


@also_on_ray
@pytest.mark.extended_with("ray")
def test_an_undeclared_table_is_refused_and_a_declared_one_is_restored(python_env):
    def batch(last, seed=0):
        sources = [Counter, lambda: last(Counter())]
        return python_env(sources, seed=seed, resumable=True)

    state = state_after(batch(Bonus, 9), 6)
    message = r'Instance 1 did not arrive at .*Bonus.visits.*saved_attributes = \("visits",\)'
    error = check_refuses(batch(Bonus), batch(Bonus), state, message)
    assert isinstance(error, EnvFailure) and error.env_id == 1
    check_resumes(batch(DeclaredBonus), batch(DeclaredBonus, 9), 6, 8)


def test_a_refusal_leaves_sent_steps_and_a_shared_table_as_they_were(build):
    def batch():
        stack = [partial(Bonus, counts=collections.Counter())]
        return build(Counter, 2, seed=0, wrappers=stack, resumable=True)

    state, env, twin = state_after(batch(), 7), batch(), batch()
    check_refuses(env, twin, state, "visits")
    env.send([1, 1])
    with pytest.raises(EnvFailure, match="visits"):
        env.set_state(state)
    assert_same(env.recv()[:3], twin.step([1, 1]))


def test_rewards_are_checked_where_no_attribute_shows_the_cause(build):
    def decaying(env):
        paid = []
        return wrappers.TransformReward(env, lambda _: paid.append(0) or 1 / len(paid))

    options = {"wrappers": [decaying], "resumable": True, **pendulum(max_episode_steps=3)}
    env, twin, saved = (build(num_envs=1, seed=0, **options) for _ in range(3))
    check_refuses(env, twin, state_after(saved, 4), "arrive at the saved rewards")
    # At an episode's start there is no reward to check, and only the function's closure tells.
    check_refuses(env, twin, state_after(saved, 3), r"arrive at the saved TransformReward\.func")


def test_what_has_no_effect_can_be_declared_after_the_save(build):
    class Timed(Counter):
        def reset(self, **arguments):
            self.began = time.perf_counter()
            return super().reset(**arguments)

    env, other = (build(Timed, 2, resumable=True) for _ in range(2))
    state = state_after(env, 4)
    with pytest.raises(EnvFailure, match=r'unsaved_attributes = \("began",\)'):
        other.set_state(state)
    Timed.unsaved_attributes = ("began",)
    other.set_state(state)
    assert_same(play(other, 5), play(env, 5))


@dataclasses.dataclass(slots=True)
class Slotted:
    values: list


class Native(itertools.count):
    """It has a `__dict__`, which does not show its count."""


class Easy:
    pass


class Hard:
    pass


class Link:
    def __init__(self, depth, value):
        self.rest = value
        for _ in range(depth):
            self.rest = Link(0, self.rest)


Phase = enum.Enum("Phase", "FIRST LATER")


class Holds(Counter):
    """What it holds has one value in its first episode, and another from then on."""

    def __init__(self, value_for):
        super().__init__()
        self.held, self.value_for = value_for(0), value_for

    def reset(self, **arguments):
        if self.resets == 1:
            self.held = self.value_for(1)
        return super().reset(**arguments)


HELD = {
    "cycle": lambda n: itertools.islice(itertools.cycle([n, 2]), 9),
    "iterator in a dict": lambda n: {"levels": [iter(range(n, 9))]},
    "method": lambda n: itertools.count(n).__next__,
    "closure": lambda n: (lambda levels: lambda: levels)([n]),
    "lambda": lambda n: (lambda x: -x) if n else (lambda x: x),
    "slots": lambda n: Slotted([n]),
    "native base": Native,
    "class of an object": lambda n: (Easy, Hard)[n](),
    "enum": lambda n: Phase(n + 1),
    "bytearray": lambda n: bytearray([n]),
    "array": lambda n: array.array("i", [n]),
    "date": lambda n: datetime.date(2000, 1, n + 1),
    "range": range,
    "wide integers": lambda n: np.full(99, 2**60 + n),
    "order": lambda n: collections.OrderedDict.fromkeys([n, 1 - n]),
    "long chain": lambda n: Link(3000, [n]),
}


@pytest.mark.parametrize("kind", HELD)
def test_an_attribute_of_any_type_is_compared(build, kind):
    env, other = (build(partial(Holds, HELD[kind]), 1, resumable=True) for _ in range(2))
    other.set_state(state_after(env, 2))
    play(env, 5)
    with pytest.raises(EnvFailure, match=r"did not arrive at the saved Holds\.held"):
        other.set_state(env.get_state())


@pytest.mark.parametrize(
    ("value_for", "name"),
    [
        (lambda _: (level for level in range(3)), "generator"),
        (lambda _: [{"guard": threading.Lock()}], "lock"),
    ],
)
def test_what_cannot_be_compared_is_refused_by_name(build, monkeypatch, value_for, name):
    env, twin, saved = (
        build(partial(Holds, value_for), 1, seed=0, resumable=True) for _ in range(3)
    )
    state = state_after(saved, 2)
    advice = r'unsaved_attributes = \("held",\) in the class \S+Holds'
    check_refuses(env, twin, state, rf"has a {name} in Holds.held, which cannot be.*{advice}")
    monkeypatch.setattr(Holds, "unsaved_attributes", ("held",), raising=False)
    env.set_state(state)
    assert_same(play(env, 5), play(saved, 5))


def test_a_cycle_of_levels_is_refused_and_a_property_saves_it(build):
    class Cycles(Counter):
        def __init__(self):
            super().__init__()
            self.levels, self.log = itertools.cycle([4, 4, 4, 7]), logging.getLogger("levels")

        def reset(self, **arguments):
            return super().reset(seed=arguments.get("seed"), options={"start": next(self.levels)})

    class Mended(Cycles):
        saved_attributes, unsaved_attributes = ("coming",), ("levels",)

        @property
        def coming(self):
            return [next(self.levels) for _ in range(4)]

        @coming.setter
        def coming(self, levels):
            self.levels = itertools.cycle(levels)

    env, twin, saved = (build(Cycles, 1, seed=0, resumable=True) for _ in range(3))
    advice = r"Cycles\.levels.*A cycle cannot be saved.*property with a setter in saved_attributes"
    check_refuses(env, twin, state_after(saved, 4), advice)
    check_resumes(*(build(Mended, 1, resumable=True) for _ in range(2)), 4, 14)


def test_a_refusal_names_the_classes_and_a_dotted_declaration_mends_it(build):
    class Tallies(Counter):
        def __init__(self):
            super().__init__()
            self.dealer = Dealer()
            self.dealer.seen = []

        def step(self, action):
            self.dealer.seen.append(int(action))
            self.dealer.last = len(self.dealer.seen)
            return super().step(action)

    env, other = (build(Tallies, 1, resumable=True) for _ in range(2))
    state = state_after(env, 4)
    advice = r'class \S+Tallies, as in saved_attributes = \("dealer.last", "dealer.seen"\)'
    with pytest.raises(EnvFailure, match=rf"belongs to a tests.scripted.carrying.Dealer.*{advice}"):
        other.set_state(state)
    Tallies.unsaved_attributes = ("dealer.seen", "dealer.last")
    other.set_state(state)
    Tallies.unsaved_attributes, Tallies.saved_attributes = (), Tallies.unsaved_attributes
    check_resumes(*(build(Tallies, 1, resumable=True) for _ in range(2)), 4, 4)


def test_a_subclass_of_a_mujoco_environment_resumes_unless_its_model_has_drifted(build):
    class Wears(InvertedPendulumEnv):
        def __init__(self, wear):
            super().__init__()
            self.wear = wear

        def reset_model(self):
            self.model.jnt_margin[0] += self.wear
            return super().reset_model()

    check_resumes(*(build(partial(Wears, 0), 1, resumable=True) for _ in range(2)), 30, 5)
    env = build(partial(Wears, 1e-3), 1, seed=0, resumable=True)
    with pytest.raises(EnvFailure, match=r"saved Wears\.model when"):
        env.set_state(state_after(env, 30))


class UsesUp(Counter):
    """Each reset takes from what was set, until that is as it was built."""

    def __init__(self):
        super().__init__()
        self.level, self.goal, self.queue, self._lives = 0, None, [], 0

    lives = property(lambda self: self._lives, lambda self, x: setattr(self, "_lives", x))

    def reset(self, **arguments):
        start = self.level + self.lives + len(self.goal or "") + sum(self.queue)
        self.level, self.lives = max(self.level - 1, 0), max(self.lives - 1, 0)
        self.goal, self.queue = None, self.queue[1:]
        return super().reset(seed=arguments.get("seed"), options={"start": start})


@pytest.mark.parametrize(
    "setting", [("level", 3), ("lives", 3), ("goal", "far"), ("queue", [1, 2, 3])]
)
def test_a_setting_that_episodes_use_up_is_restored(build, setting):
    env, other = (build(UsesUp, 1, resumable=True) for _ in range(2))
    env.set_attr(*setting)
    env.reset()
    for _ in range(6):
        other.set_state(env.get_state())
        assert_same(play(other, 3), play(env, 3))


@pytest.mark.parametrize("steps", [2, 5])
def test_a_declared_key_that_has_come_is_not_missed_after_a_resume(python_env, steps):
    class Greets(Counter):
        def step(self, action):
            return *super().step(0)[:4], {"hello": 1} if self.steps == 1 else {}

    env, other = (python_env(Greets, 1, info={"hello": int}, resumable=True) for _ in range(2))
    check_resumes(env, other, steps, 6)


def test_a_declaration_takes_objects_properties_and_lists_of_generators(build):
    class Varied(Counter):
        saved_attributes = ("dealer", "tally", "streams")
        tally = property(lambda self: self._tally, lambda self, x: setattr(self, "_tally", set(x)))

        def __init__(self):
            super().__init__()
            self.dealer, self.tally, self.streams = Dealer(), (), [np.random.default_rng()]
            self.dealer.seen = np.zeros(4)

        def step(self, action):
            self.tally |= {int(self.streams[0].integers(99))}
            self.dealer.seen[action] += 1
            observation, _, *rest = super().step(0)
            return observation, sum(self.tally) + self.dealer.seen.max(), *rest

    check_resumes(*(build(Varied, 2, resumable=True) for _ in range(2)), 7, 8)
    Varied.saved_attributes = ("add",)
    with pytest.raises(TypeError, match=r"Varied.add is in saved_attributes.*without pickle"):
        build(Varied, 2, resumable=True)


def test_draws_from_the_global_generator_are_refused_and_put_back(build):
    def noisy(env):
        return wrappers.TransformReward(env, lambda reward: reward + 0 * random.random())

    env = build("Pendulum-v1", 1, wrappers=[noisy], resumable=True)
    state, before = state_after(env, 2), random.getstate()
    with pytest.raises(EnvFailure, match=r"Draw from self\.np_random"):
        env.set_state(state)
    assert random.getstate() == before


def test_a_built_instance_resumes_and_a_factory_must_build_anew(build):
    check_resumes(*(build(Deals(), 1, resumable=True) for _ in range(2)), 7, 8)
    only = Counter()
    env = build(lambda: only, 1, resumable=True)
    with pytest.raises(ValueError, match="Pass a factory that builds a new one"):
        env.set_state(state_after(env, 2))
    assert not only.closes


def pendulum(**kwargs):
    return {"source": "Pendulum-v1", "env_kwargs": kwargs}


def wrapped(*stack):
    return {"source": "Pendulum-v1", "wrappers": stack}


def scaled(factor):
    return wrapped(lambda env: wrappers.TransformReward(env, lambda reward: factor * reward))


@pytest.mark.parametrize(
    ("saved", "own", "message"),
    [
        (pendulum(g=np.float32(9.8)), pendulum(g=np.float32(1.6)), "config, g is 9.8.*needs 1.6"),
        (pendulum(g=np.array(9.8)), pendulum(g=np.array(1.6)), "config, g is 9.8.*needs 1.6"),
        (wrapped(), wrapped(wrappers.ClipAction), "stack of wrappers.*ClipAction"),
        (wrapped(MaxAndSkipEnv), wrapped(partial(MaxAndSkipEnv, skip=2)), "skip is 4.*needs 2"),
        (scaled(2), scaled(3), "TransformReward.func"),
        (
            {"source": partial(gymnasium.make, "Pendulum-v1", g=2)},
            {"source": partial(gymnasium.make, "Pendulum-v1", g=3)},
            "PendulumEnv.g is 2.*needs 3",
        ),
    ],
)
def test_a_state_of_another_set_up_is_refused(build, saved, own, message):
    first, second, env, twin = (
        build(num_envs=1, seed=0, resumable=True, **options) for options in (saved, saved, own, own)
    )
    state = state_after(first, 0)
    check_refuses(env, twin, state, message)
    second.set_state(state)


def test_equal_arguments_of_another_type_are_the_same_set_up(build):
    batches = (build(num_envs=1, resumable=True, **pendulum(g=g)) for g in (2.0, np.int64(2)))
    check_resumes(*batches, 2, 2)


def test_a_state_of_format_1_is_refused_where_it_lacks_what_was_carried(build):
    env, twin = (
        build("CartPole-v1", 2, seed=0, wrappers=[wrappers.NormalizeReward], resumable=True)
        for _ in range(2)
    )
    state = ROOT / "tests" / "data" / "python-instances-v1.npz"
    check_refuses(env, twin, state, "NormalizeReward.*format 1 does not hold")
