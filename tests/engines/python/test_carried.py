"""What lasts from one episode to the next is restored, or the state is refused."""

import collections
import random
import time
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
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
        (pendulum(g=np.float32(9.8)), pendulum(g=np.float32(1.6)), "'g': 9.8.*'g': 1.6"),
        (pendulum(g=np.array(9.8)), pendulum(g=np.array(1.6)), "'g': 9.8.*'g': 1.6"),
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
