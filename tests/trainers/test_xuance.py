"""`to_xuance`, with XuanCe itself, and beside its own vector environments."""

import copy
import functools
import sys
from argparse import Namespace

import gymnasium
import numpy as np
import pytest
import xuance
from gymnasium import spaces
from mpe2 import simple_spread_v4
from xuance.environment import DummyVecEnv, XuanCeEnvWrapper
from xuance.environment.single_agent_env.gym import Gym_Env
from xuance.environment.vector_envs.vector_env import AlreadySteppingError, NotSteppingError
from xuance.mindspore import set_device
from xuance.mindspore.agents import DQN_Agent, MAPPO_Agents
from xuance.mindspore.agents.base import agents_marl

from mindspore_envs.core.nests import leaves
from mindspore_envs.wrappers import MaxAndSkipEnv
from tests.scripted import Counter, Game
from tests.scripted.compiled import Race
from tests.scripted.games import PythonRace
from tests.scripted.teams import CHARGE, NO_OP, STOP, Relay, Skirmish
from tests.support import assert_same
from tests.trainers.manual import run_section


def as_tuples(nest):
    """A copy that `assert_same` can walk."""
    if isinstance(nest, dict):
        return {key: as_tuples(part) for key, part in nest.items()}
    return tuple(map(as_tuples, nest)) if isinstance(nest, (list, tuple)) else copy.copy(nest)


def config_for(algorithm, family, env_id, **settings):
    local = {"dl_toolbox": "mindspore", "static_graph": False, "logger": "tensorboard"}
    settings = Namespace(render=False, **local, **settings)
    return xuance.get_arguments(algorithm, family, env_id, parser_args=settings)


@pytest.mark.parametrize(
    ("env_id", "endings"),
    [("CartPole-v1", {(True, False), (False, True)}), ("Pendulum-v1", {(False, True)})],
)
def test_one_agent_gets_what_their_dummy_vec_env_gives(python_env, env_id, endings):
    def one(env_seed):
        config = Namespace(env_id=env_id, env_seed=env_seed, render_mode=None)
        return XuanCeEnvWrapper(Gym_Env(config, max_episode_steps=18))

    view = python_env(env_id, 3, seed=4, env_kwargs={"max_episode_steps": 18}).to_xuance()
    peer, seen = DummyVecEnv([one] * 3, 4), set()
    for name in ("num_envs", "observation_space", "action_space", "max_episode_steps"):
        assert getattr(view, name) == getattr(peer, name)
    view.reset()  # Theirs spends its seed on a reset as it is built.
    assert_same(as_tuples(view.reset()), as_tuples(peer.reset()))
    for _ in range(60):
        actions = np.array([peer.action_space.sample() for _ in range(3)])
        ours, theirs = view.step(actions), peer.step(actions)
        assert_same(as_tuples(ours[:4]), as_tuples(theirs[:4]))
        for info, expected in zip(ours[4], theirs[4], strict=True):
            assert info.pop("episode_score") == pytest.approx(expected.pop("episode_score"), 1e-6)
            assert_same(info, expected)
        assert_same(view.buf_obs, peer.buf_obs)
        seen |= set(zip(ours[2], ours[3], strict=True))
    assert seen >= endings


@pytest.mark.parametrize("is_continuous", [False, True])
def test_a_team_gets_what_their_multi_agent_env_gives(python_env, monkeypatch, is_continuous):
    # XuanCe looks for the game where PettingZoo used to keep it.
    monkeypatch.setitem(sys.modules, "pettingzoo.mpe.simple_spread_v3", simple_spread_v4)
    peer = xuance.make_envs(
        Namespace(
            env_name="mpe",
            env_id="simple_spread_v3",
            env_seed=4,
            parallels=2,
            vectorize="DummyVecMultiAgentEnv",
            continuous_action=is_continuous,
            render_mode=None,
        )
    )
    factory = functools.partial(simple_spread_v4.parallel_env, continuous_actions=is_continuous)
    view = python_env(factory, 2, seed=4).to_xuance()
    for name in ["agents", "num_agents", "observation_space", "action_space", "state_space"]:
        assert getattr(view, name) == getattr(peer, name)
    assert view.max_episode_steps == peer.max_episode_steps == 25

    def check(ours, theirs):
        for info in theirs[-1]:
            del info["infos"], info["individual_episode_rewards"]
        for info, expected in zip(ours[-1], theirs[-1], strict=True):
            assert_same(*[list(x.pop("episode_score").values()) for x in (info, expected)], 1e-6)
        if len(ours) > 2:  # Our rewards have been float32.
            assert_same(*[[list(x.values()) for x in step[1]] for step in (ours, theirs)], 1e-6)
        for name in ("buf_obs", "buf_state", "buf_avail_actions"):
            assert_same(as_tuples(getattr(view, name)), as_tuples(getattr(peer, name)))
        assert_same(*[as_tuples((step[0], *step[2:], step[-1])) for step in (ours, theirs)])

    view.reset()
    check(view.reset(), peer.reset())
    for time in range(1, 53):
        actions = [{name: x.sample() for name, x in peer.action_space.items()} for _ in range(2)]
        ours = view.step(actions)
        check(ours, peer.step(actions))
        assert ours[3] == [time % 25 == 0] * 2


def by_agent(values):
    return [np.asarray(value).tolist() for value in values.values()]


def test_an_agent_that_has_left_is_masked_and_stays_terminated(build):
    view = build(Relay, 1).to_xuance()
    assert list(view.action_space.values()) == [spaces.Discrete(n) for n in (2, 3, 4)]
    assert view.state_space.shape == (9,) and view.max_episode_steps is None
    view.reset()
    for _ in range(2):
        steps = [view.step([dict.fromkeys(view.agents, 1)]) for _ in range(3)]
        infos = [step[4][0] for step in steps]
        assert [by_agent(info["agent_mask"]) for info in infos] == [[1, 1, 1], [0, 1, 1], [0, 0, 1]]
        assert [by_agent(step[2][0]) for step in steps] == [[1, 0, 0], [1, 1, 0], [1, 1, 0]]
        assert [step[3] for step in steps] == [[False], [False], [True]]
        assert by_agent(steps[1][1][0]) == [0, 11, 11]
        assert by_agent(steps[1][0][0]) == [[0, 0, 0], [3, 3, 0], [3, 3, 3]]
        assert infos[1]["state"].tolist() == [0, 0, 0, 3, 3, 0, 3, 3, 3]
        assert by_agent(infos[0]["avail_actions"]) == [[1, 0], [0, 1, 1], [0, 1, 1, 1]]
        assert by_agent(infos[2]["avail_actions"]) == [[1, 0], [1, 0, 0], [1, 1, 1, 1]]
        assert by_agent(infos[2]["episode_score"]) == [11, 22, 33]
        assert by_agent(infos[2]["reset_obs"]) == [[1, 0, 0], [1, 1, 0], [1, 1, 1]]
        assert [info["episode_step"] for info in infos] == [1, 2, 3]
        assert ["reset_state" in info for info in infos] == [False, False, True]


def test_a_battle_that_is_lost_terminates_every_agent(build):
    view = build(Skirmish, 1).to_xuance()
    assert view.max_episode_steps == 4
    view.reset()
    actions = [[CHARGE, STOP], [NO_OP, CHARGE]]
    first, last = (view.step([dict(zip(view.agents, x, strict=True))]) for x in actions)
    assert not all(first[2][0].values()) and "reset_obs" not in first[4][0]
    assert all(last[2][0].values()) and last[3] == [False]
    assert by_agent(last[1][0]) == [1, 1] and by_agent(last[4][0]["episode_score"]) == [2, 2]
    assert last[4][0]["state"][:2].tolist() == [2, 2]
    assert last[4][0]["reset_state"][:2].tolist() == [0, 0]
    assert by_agent(last[4][0]["reset_avail_actions"]) == [[0, 1, 1, 1], [0, 1, 1, 0]]


def test_a_compiled_team_gives_what_its_python_twin_does(build):
    views = [build(source, 2).to_xuance() for source in (Race(jit=False, max_steps=5), PythonRace)]
    assert_same(*[as_tuples(view.reset()) for view in views])
    for _ in range(11):
        actions = [{"hare": 2, "tortoise": 1}, {"hare": 1, "tortoise": 0}]
        assert_same(*[as_tuples(view.step(actions)) for view in views])


@pytest.mark.parametrize(
    ("source", "actions"),
    [(Counter, [1, 2]), (Relay, [dict.fromkeys(Relay.possible_agents, 1)] * 2)],
    ids=["agent", "team"],
)
def test_results_are_the_callers_to_keep_and_to_change(build, source, actions):
    def run(spoil):
        view, kept = build(source, 2, seed=0).to_xuance(), []
        for call in [view.reset] + [functools.partial(view.step, actions)] * 7:
            results = call()
            kept.append(copy.deepcopy(results) if spoil else results)
            for array in leaves(results) if spoil else ():
                if isinstance(array, np.ndarray):
                    array[...] = 0
            kept.append(view.buf_obs)
        return as_tuples(kept)

    assert_same(run(spoil=False), run(spoil=True))


def test_it_counts_the_agents_steps_and_the_simulators_score(build):
    view = build(Game, 1, wrappers=[MaxAndSkipEnv]).to_xuance()
    view.reset()
    assert view.step([0])[4] == [{"episode_step": 1, "episode_score": 20}]


def test_it_renders_closes_and_refuses_calls_out_of_turn(build):
    env = build(functools.partial(Counter, render_mode="rgb_array"), 2)
    view = env.to_xuance()
    view.reset()
    with pytest.raises(NotSteppingError):
        view.step_wait()
    with pytest.raises(ValueError, match="action"):
        view.step([1, 9])
    view.step_async([1, 3])
    with pytest.raises(AlreadySteppingError):
        view.step_async([1, 3])
    assert [info["episode_step"] for info in view.step_wait()[4]] == [1, 1]
    assert [frame[0, 0, 0] for frame in view.render("rgb_array")] == [1, 0]
    view.close()
    with pytest.raises(ValueError, match="closed"):
        env.reset()


def test_a_tuple_observation_is_refused_with_a_remedy(build):
    with pytest.raises(ValueError, match="FlattenObservation"):
        build("Blackjack-v1", 2).to_xuance()
    view = build("Blackjack-v1", 2, wrappers=[gymnasium.wrappers.FlattenObservation]).to_xuance()
    assert view.reset()[0].shape == (2, 45)


@pytest.mark.slow
def test_the_manuals_mindspore_ppo_learns_cartpole():
    """Random actions score about 22."""
    scores = run_section("XuanCe")["scores"]
    assert np.mean(scores) > 100


@pytest.mark.slow
def test_the_mindspore_dqn_learns_cartpole(build):
    settings = {"buffer_size": 32_000, "batch_size": 128, "sync_frequency": 10}
    config = config_for(
        "dqn", "classic_control", "CartPole-v1", decay_step_greedy=20_000, **settings
    )
    cartpoles = functools.partial(build, "CartPole-v1", backend="compiled")
    agent = DQN_Agent(config, cartpoles(32, seed=0).to_xuance())
    agent.train(800)
    scores = agent.test(8, cartpoles(8, seed=100).to_xuance())
    agent.finish()
    assert np.mean(scores) > 100


@pytest.mark.slow
def test_the_manuals_mappo_runs(monkeypatch):
    monkeypatch.setattr(agents_marl, "set_device", agents_marl.set_device)  # The page replaces it.
    names = run_section("A team in XuanCe")
    assert names["agents"].learner.iterations == 2
    assert len(names["scores"]) == 4 and all(-100 < score < 0 for score in names["scores"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "backend"),
    [("SimpleSpread-v0", "compiled"), (simple_spread_v4.parallel_env, "serial")],
    ids=["compiled", "pettingzoo"],
)
def test_the_mindspore_mappo_runs_on_simple_spread(build, monkeypatch, source, backend):
    settings = {"continuous_action": False, "policy": "Categorical_MAAC_Policy", "buffer_size": 50}
    settings |= {"use_global_state": True, "use_actions_mask": True}
    config = config_for("mappo", "mpe", "simple_spread_v3", **settings)
    # The manual's two remedies for XuanCe's own faults.
    monkeypatch.setattr(agents_marl, "set_device", lambda toolbox, device: set_device(device))
    del config.initialize
    agents = MAPPO_Agents(config, build(source, 2, backend=backend, seed=0).to_xuance())
    before = [x.asnumpy().copy() for x in agents.policy.trainable_params()]
    agents.train(50)
    after = [x.asnumpy() for x in agents.policy.trainable_params()]
    scores = agents.test(2, build(source, 2, backend=backend, seed=100).to_xuance())
    agents.finish()
    assert agents.current_episode.tolist() == [2, 2] and agents.learner.iterations == 2
    assert all(np.isfinite(x).all() for x in after) and not all(map(np.array_equal, before, after))
    assert len(scores) == 2 and all(-100 < score < 0 for score in scores)
