"""`to_sb3`, with Stable-Baselines3 itself, and beside its own vector environment."""

import copy
import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import ClipAction, TimeLimit, TransformReward
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize

from mindspore_envs import ObsNormEnv, RescaleAction, RewardNormEnv, Wrapper
from mindspore_envs.core.nests import leaves
from mindspore_envs.wrappers import EpisodicLifeEnv
from tests.scripted import FATAL, Counter, Echo, Fragile, Game
from tests.scripted.compiled import CompiledCounter
from tests.scripted.teams import Relay
from tests.support import assert_same
from tests.trainers.manual import run_section

pytestmark = pytest.mark.filterwarnings("ignore:The environment is already wrapped with a `Monitor")

PARTS = spaces.Dict(place=spaces.Box(-1, 1, (2,)), item=spaces.Discrete(3))
SOURCES = {
    "counter": Counter,
    "cartpole": functools.partial(gymnasium.make, "CartPole-v1", max_episode_steps=18),
    "tuple": functools.partial(gymnasium.make, "Blackjack-v1"),
    "discrete": functools.partial(gymnasium.make, "FrozenLake-v1"),
    "dict": lambda: gymnasium.wrappers.TransformAction(
        Echo(copy.deepcopy(PARTS)),
        lambda item: {"item": item, "place": np.ones(2, np.float32)},
        spaces.Discrete(3),
    ),
}


def theirs(factory, size):
    # The copy is because `Counter` overwrites the array that DummyVecEnv keeps as its final one.
    def copying():
        return gymnasium.wrappers.TransformObservation(factory(), copy.deepcopy, None)

    return DummyVecEnv([lambda: Monitor(copying())] * size)


def played(env, steps=40):
    """All that the environment returns, but for the wall time of each episode."""
    env.seed(3)
    env.action_space.seed(0)
    results = [env.reset()]
    for _ in range(steps):
        *arrays, infos = env.step(np.array([env.action_space.sample() for _ in range(3)]))
        for info in infos:
            info.pop("prob", None)
            assert info.get("episode", {"t": 0}).pop("t") >= 0
        results.append((*arrays, tuple(infos)))
    return tuple(results)


@pytest.mark.parametrize("name", SOURCES)
def test_it_gives_what_a_monitored_dummy_vec_env_does(python_env, name):
    view, peer = python_env(SOURCES[name], 3).to_sb3(), theirs(SOURCES[name], 3)
    assert (view.observation_space, view.action_space) == (
        peer.observation_space,
        peer.action_space,
    )
    expected = played(peer)
    infos = [info for step in expected[1:] for info in step[3]]
    for info in infos:
        info.pop("odd", None), info.pop("half", None)
    assert_same(played(view), expected)
    endings = {info["TimeLimit.truncated"] for info in infos if "terminal_observation" in info}
    assert endings == {"dict": {True}, "tuple": {False}, "discrete": {False}}.get(
        name, {True, False}
    )


@pytest.mark.parametrize("source", ["compiled", "vector"])
def test_other_backends_end_episodes_as_theirs_does(build, source):
    if source == "compiled":
        env = build(CompiledCounter(jit=False), 3)
    else:
        env = build(gymnasium.vector.SyncVectorEnv([Counter] * 3))
    ours, expected = played(env.to_sb3()), played(theirs(Counter, 3))
    for step, other in zip(ours[1:], expected[1:], strict=True):
        # The third number is drawn from each backend's own generator.
        assert_same((step[0][:, :2], *step[1:3]), (other[0][:, :2], *other[1:3]))
        for info, their_info in zip(step[3], other[3], strict=True):
            assert info.keys() == their_info.keys() - {"odd", "half"}
            for key, value in info.items():
                part = slice(2) if key == "terminal_observation" else None
                assert_same(*[x[part] if part else x for x in (value, their_info[key])])


@pytest.mark.parametrize(
    "wrap", [VecNormalize, VecMonitor, functools.partial(VecFrameStack, n_stack=2)]
)
def test_their_wrappers_give_the_same_over_both(build, wrap):
    source = SOURCES["cartpole"]
    assert_same(played(wrap(build(source, 3).to_sb3())), played(wrap(theirs(source, 3))))


def test_results_are_the_callers_to_keep_and_to_change(build):
    def run(spoil):
        view, kept = build(Counter, 2, seed=0, info={"half": float}).to_sb3(), []
        view.reset()
        for _ in range(7):
            step = view.step(np.array([1, 2]))
            for info in step[3]:
                info.pop("episode", None)
            kept.append((*step[:3], tuple(step[3])))
            if spoil:
                kept[-1] = copy.deepcopy(kept[-1])
                for array in leaves(step):
                    if isinstance(array, np.ndarray):
                        array[...] = 1
        return tuple(kept)

    kept = run(spoil=False)
    assert_same(kept, run(spoil=True))
    assert [info["half"] for info in kept[0][3]] == [0.5, 0]


class Doubled(Wrapper):
    def observation(self, observation):
        return 2 * observation


@pytest.mark.parametrize("outer", [lambda env: env, Doubled], ids=["fused", "own"])
def test_wrapper_cells_are_seen_and_episodes_stay_raw(build, outer):
    def cells():
        env = build("Pendulum-v1", 2, seed=0, env_kwargs={"max_episode_steps": 4})
        return outer(RewardNormEnv(ObsNormEnv(RescaleAction(env))))

    view, twin, action = cells().to_sb3(), cells(), np.float32([[1], [-0.5]])
    assert view.action_space == spaces.Box(-1, 1, (1,))
    assert_same(view.reset(), twin.reset())
    for _ in range(8):
        (*arrays, infos), (*expected, info) = view.step(action), twin.step_with_info(action)
        assert_same(tuple(arrays), tuple(expected))
    assert_same(infos[1]["terminal_observation"], info["next_observation"].asnumpy()[1])
    assert infos[1]["episode"]["r"] == info["episode_return"].asnumpy()[1]
    assert view.env_is_wrapped(ObsNormEnv) == [True, True]


class First:
    def predict(self, observation, **keywords):
        return np.zeros(len(observation), int), None


@pytest.mark.filterwarnings("error")
def test_evaluate_policy_scores_whole_games_by_their_own_rewards(build):
    wrappers = [EpisodicLifeEnv, functools.partial(TransformReward, func=np.sign)]
    view = build(functools.partial(Game, life=4), 2, wrappers=wrappers).to_sb3()
    assert evaluate_policy(First(), view, 3, return_episode_rewards=True) == ([60] * 3, [12] * 3)


def test_a_lost_episode_is_cut_short_and_is_not_reported(build):
    view = build(Fragile, 2, backend="process", num_workers=2, max_restarts=1).to_sb3()
    view.reset()
    *_, done, (whole, lost) = view.step(np.array([3, FATAL]))
    assert done.all() and lost["restarted"] and lost["TimeLimit.truncated"]
    assert "episode" in whole and "episode" not in lost


def test_seeds_and_options_are_used_once(build):
    def starts(env):
        found = [tuple(env.seed(5)), env.reset(), env.reset()]
        for options in ({"start": 2}, [{"start": 7}, {}, {"start": 1}]):
            env.set_options(options)
            found += [env.reset(), env.reset()]
        return tuple(found)

    view = build(Counter, 3).to_sb3()
    assert_same(starts(view), starts(theirs(Counter, 3)))
    seeds, first = view.seed(), view.reset()
    assert view.seed(seeds[0]) == seeds
    assert_same(view.reset(), first)
    view.set_options([{}])
    with pytest.raises(ValueError, match="a list of 3"):
        view.reset()


def test_attributes_and_methods_are_as_theirs(python_env):
    def use(env):
        env.set_attr("steps", 5)
        env.set_attr("steps", 7, indices=[2, 0])
        env.set_attr("limit", [1, 2], indices=-1)
        with pytest.raises(AttributeError):
            env.get_attr("absent")
        with pytest.raises(IndexError):
            env.get_attr("steps", 3)
        return [
            *(env.get_attr("steps", indices) for indices in (None, 1, [2, 1], [], range(2))),
            env.get_attr("limit"),
            env.env_method("add", 1, second=2),
            env.env_method("add", 1, indices=[1, 2, 0]),
            [env.has_attr(name) for name in ("add", "limit", "absent")],
        ]

    assert use(python_env(Counter, 3).to_sb3()) == use(DummyVecEnv([Counter] * 3))


def test_a_method_is_called_only_on_the_instances_that_are_named(python_env):
    view = python_env(Counter, 3).to_sb3()
    view.env_method("__setattr__", "steps", 4, indices=1)
    view.env_method("__setattr__", "steps", 7, indices=-1)
    assert view.get_attr("steps") == [0, 4, 7]
    for indices, sums in [([1, 0], [5, 1]), ([2, 0], [8, 1]), ([1, 2, 1], [5, 8, 5])]:
        assert view.env_method("add", 1, indices=indices) == sums
    with pytest.raises(ValueError, match="own reset"):
        view.env_method("reset", indices=0)


def test_a_vector_env_refuses_to_call_only_some(build):
    view = build(gymnasium.vector.SyncVectorEnv([Counter] * 3)).to_sb3()
    with pytest.raises(ValueError, match="factories"):
        view.env_method("__setattr__", "steps", 4, indices=1)
    assert view.get_attr("steps") == [0, 0, 0]


def test_it_knows_each_instances_wrappers(python_env):
    view = python_env([Counter, lambda: TimeLimit(Counter(), 2)]).to_sb3()
    assert view.env_is_wrapped(TimeLimit) == view.env_is_wrapped(gymnasium.Wrapper) == [False, True]
    assert view.env_is_wrapped(TimeLimit, 1) == [True]
    assert view.env_is_wrapped(ClipAction) == [False, False]


def test_a_compiled_batch_has_no_other_attributes_or_wrappers(build):
    view = build(CompiledCounter(jit=False), 2).to_sb3()
    assert not view.has_attr("action_masks") and view.env_is_wrapped(TimeLimit) == [False] * 2
    with pytest.raises(AttributeError, match="persistent"):
        view.get_attr("limit")


def test_frames_are_tiled_as_theirs(python_env):
    drawn = functools.partial(Counter, render_mode="rgb_array")
    view, peer = python_env(drawn, 3).to_sb3(), theirs(drawn, 3)
    for env in (view, peer):
        env.reset()
        env.step(np.array([0, 3, 0]))
    assert_same(view.render(), peer.render())
    assert_same(*[tuple(env.env_method("render", indices=1)) for env in (view, peer)])
    assert view.metadata["render_fps"] == 10
    with pytest.warns(UserWarning, match="no `render_mode`"):
        assert python_env(Counter, 1).to_sb3().render() is None


def test_a_bad_action_moves_nothing_and_closing_closes_the_batch(build):
    env = build(Counter, 2)
    view = env.to_sb3()
    view.reset()
    for action in ([1, 9], [1.5, 1], [1]):
        with pytest.raises(ValueError, match="action"):
            view.step(np.array(action))
    with pytest.raises(ValueError, match="step_async"):
        view.step_wait()
    assert view.step([1, 2])[0][:, 0].tolist() == [1, 1]
    view.close()
    with pytest.raises(ValueError, match="closed"):
        env.reset()


def test_a_team_is_refused(build):
    with pytest.raises(ValueError, match="to_xuance"):
        build(Relay, 2).to_sb3()


SMALL = {"learning_starts": 30, "buffer_size": 300, "batch_size": 16}


@pytest.mark.parametrize(
    ("algorithm", "source", "settings"),
    [
        (DQN, SOURCES["cartpole"], SMALL),
        (SAC, functools.partial(gymnasium.make, "Pendulum-v1", max_episode_steps=5), SMALL),
        (PPO, SOURCES["dict"], {"n_steps": 10, "batch_size": 30, "n_epochs": 2}),
        (A2C, lambda: Echo(spaces.MultiDiscrete([2, 3])), {}),
    ],
    ids=["DQN", "SAC", "PPO", "A2C"],
)
def test_a_seeded_training_gives_the_same_weights_as_on_theirs(build, algorithm, source, settings):
    def weights(env):
        policy = "MultiInputPolicy" if env.observation_space == PARTS else "MlpPolicy"
        model = algorithm(policy, env, seed=0, policy_kwargs={"net_arch": [8]}, **settings)
        return model.learn(90).policy.parameters_to_vector()

    assert_same(weights(build(source, 3).to_sb3()), weights(theirs(source, 3)))


def test_a_policys_floats_serve_as_binary_actions(build):
    env = build(lambda: Echo(spaces.MultiBinary(2)), 2)
    A2C("MlpPolicy", env.to_sb3(), seed=0).learn(10)
    assert [len(kept) for kept in env.get_attr("kept")] == [5, 5]


@pytest.mark.slow
def test_the_manuals_ppo_solves_the_compiled_cartpole(build):
    names = run_section("Stable-Baselines3")
    assert names["score"] >= 475 and names["scoring"].best_mean_reward >= 475
    view = build("CartPole-v1", 10, backend="compiled", seed=99).to_sb3()
    env = VecNormalize.load("runs/rl_model_vecnormalize_40960_steps.pkl", view)
    env.training = False
    assert evaluate_policy(PPO.load("runs/rl_model_40960_steps", env), env, 20)[0] >= 475
    assert view.render().ndim == 3
