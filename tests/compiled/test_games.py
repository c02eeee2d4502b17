"""Teams, turns, masks, several rewards, persistent fields and the rest of `rng`."""

import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from mindspore_envs import CompiledGame, EnvConfig, EnvFailure, EnvState
from tests.scripted.compiled import CompiledCounter, Race
from tests.scripted.games import PythonRace
from tests.support import assert_same, in_mode, numpy

with_and_without_jit = pytest.mark.parametrize(
    "jit", [pytest.param(True, marks=[pytest.mark.slow, pytest.mark.xdist_group("games")]), False]
)


@with_and_without_jit
def test_a_team_has_exactly_the_layout_and_numbers_of_its_pettingzoo_twin(build, jit):
    env, twin = build(Race(max_steps=5, jit=jit), 8, seed=0), build(PythonRace, 8)
    for name in ("observation_space", "action_space", "reward_space", "info_space", "agents"):
        assert getattr(env, name) == getattr(twin, name)
    assert_same(observation := numpy(env.reset()), numpy(twin.reset()))
    endings = np.zeros(2)
    for _ in range(30):
        action = env.action_space.sample(observation["action_mask"])
        observation, _, _, info = results = numpy(env.step_with_info(action))
        assert_same(results, numpy(twin.step_with_info(action)))
        assert_same(env.set_state(env.get_state()), observation)
        endings += info["terminated"].sum(), info["truncated"].sum()
    assert endings.min() > 3


@with_and_without_jit
def test_a_persistent_field_differs_by_instance_and_outlives_episodes(build, jit):
    env = build(Race(max_steps=5, jit=jit), 3)
    step = in_mode("jit", env.step)
    env.set_attr("goal", 2, ids=[1])
    env.reset()
    assert step(env.action_space.sample() * 0 + 2)[2].tolist() == [False, True, False]
    saved = env.get_state()
    env.set_attr("goal", np.int8(9))
    assert step(env.action_space.sample() * 0)[0]["observation"]["left"][:, 0].tolist() == [7, 9, 7]
    env.set_state(saved)
    assert (env.get_attr("goal"), env.get_attr("races")) == ([4, 2, 4], [1, 2, 1])
    for name, value, message in [
        ("max_steps", 5, "a setting of the config.*another config"),
        ("places", 0, r"persistent, \['goal', 'races'\]"),
        ("goal", 2.5, "int64 cannot represent"),
        ("goal", [1, 2, 3], "pass each=True"),
    ]:
        with pytest.raises(ValueError, match=message):
            env.set_attr(name, value)
    assert env.get_attr("goal") == [4, 2, 4]


class DeckState(EnvState):
    deck: np.ndarray = np.arange(3)
    pairs: np.ndarray = np.arange(6).reshape(3, 2)
    drawn: np.ndarray = np.zeros(4, np.int64)
    taken: np.ndarray = np.zeros(3, bool)


class Deck(CompiledGame[EnvConfig, DeckState]):
    """Each card may be taken once. Taking card 0 cuts the game short."""

    observation_space = spaces.Box(0, 9, (3,), np.int64)
    action_space = spaces.Discrete(3, start=1)
    reward_space = spaces.Box(-9, 9, (2,))

    def reset(self, state, rng):
        rng.shuffle(state.deck)
        rng.shuffle(state.pairs)
        loaded = rng.choice((1, 2, 3), p=(0.75, 0.0, 0.25))
        state.drawn = rng.choice(4), rng.choice(state.deck), rng.permutation(5)[0], loaded

    def step(self, state, action, rng):
        state.taken[action - 1] = True
        return (state.deck[action - 1], -0.5), state.taken.all(), state.deck[action - 1] == 0

    def observe(self, state):
        return state.deck

    def action_mask(self, state):
        return ~state.taken


@with_and_without_jit
def test_one_agent_with_a_mask_two_rewards_and_its_own_truncation(build, jit):
    env = build(Deck(jit=jit), 1, seed=0, autoreset=False)
    order = np.argsort(-numpy(env.reset())["observation"][0]) + 1
    observation, reward, done = numpy(env.step(order[:1]))
    assert (reward.tolist(), observation["action_mask"].sum(), done) == ([[2, -0.5]], 2, False)
    with pytest.raises(ValueError, match=rf"action {order[0]} is not available in instance 0"):
        env.step(order[:1])
    observation, _, _, info = numpy(env.step_with_info(order[2:]))
    assert (info["terminated"], info["truncated"]) == (False, True)
    assert info["episode_return"].tolist() == [[2, -1]]
    assert observation["action_mask"][0].tolist() == [at == order[1] for at in (1, 2, 3)]


@pytest.mark.slow
@pytest.mark.xdist_group("games")
def test_shuffles_and_choices_are_fair_and_the_same_without_jit(build):
    env, slow = build(Deck, 6000, seed=0), build(Deck(jit=False), 20, seed=0)
    env.reset(), slow.reset()
    state = env.get_state()
    for name in ("state.deck", "state.pairs", "state.drawn"):
        assert_same(state[name][:20], slow.get_state()[name])
    assert (state["state.pairs"] @ [-1, 1] == 1).all()
    drawn = state["state.drawn"].T
    for values, chances in [
        (state["state.deck"], [1 / 6] * 6),
        (state["state.pairs"], [1 / 6] * 6),
        *[(drawn[at], [1 / count] * count) for at, count in enumerate([4, 3, 5])],
        (drawn[3], [0.75, 0.25]),
    ]:
        counts = np.unique(values, axis=0, return_counts=True)[1]
        assert stats.chisquare(counts, np.multiply(chances, 6000)).pvalue > 1e-3


def variant(base, **members):
    return type("Variant", (base,), members)(jit=False)


@pytest.mark.parametrize(
    ("base", "members", "message"),
    [
        (Deck, {"player": lambda self, state: 0}, "but no agents"),
        (Deck, {"state_space": Race.state_space}, "both global_state and state_space"),
        (Deck, {"action_space": spaces.MultiDiscrete([2, 2])}, "needs a Discrete"),
        (Deck, {"action_mask": lambda self, state, agent: 0}, r"takes \(state\)"),
        (Deck, {"reward_space": (2,)}, "a Box as its reward_space"),
        (Race, {"player": lambda self, state: 0}, "both player and alive"),
        (Race, {"reward_space": Deck.reward_space}, "one reward each"),
        (Race, {"agents": 2}, "tuple of different names"),
        (Race, {"observe": lambda self, state: 0}, r"takes \(state, agent\)"),
    ],
)
def test_a_declaration_that_would_go_unread_is_refused(build, base, members, message):
    with pytest.raises(TypeError, match=message):
        build(variant(base, **members))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"action_mask": lambda self, state, agent: (False,) * 3}, "allows no action"),
        ({"alive": None, "player": lambda self, state: 2}, "index of one of the agents"),
        ({"step": lambda *_: (1.0, False)}, r"reward must have shape \(2,\)"),
    ],
)
def test_a_game_that_breaks_its_own_rules_fails(build, members, message):
    env = build(variant(Race, **members))
    with pytest.raises(EnvFailure, match=message):
        env.reset()
        env.step([0, 0])


@pytest.mark.parametrize(
    "members",
    [
        {"agents": ("a", "b")},
        {"action_mask": Deck.action_mask},
        {"reward_space": Deck.reward_space},
    ],
)
def test_a_plain_environment_that_declares_a_game_is_refused(build, members):
    with pytest.raises(TypeError, match=rf"{next(iter(members))}.*Subclass CompiledGame"):
        build(variant(CompiledCounter, **members))


def test_a_game_is_the_remedy_for_that_refusal(build):
    class Masked(CompiledCounter, CompiledGame):
        def action_mask(self, state):
            return True, False, True, True

    assert build(Masked(jit=False)).reset()["action_mask"].tolist() == [True, False, True, True]
