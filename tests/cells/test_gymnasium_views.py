"""`to_gymnasium`, and what the views for trainers do before they need their packages."""

import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics

from mindspore_envs import ObsNormEnv, RescaleAction, RewardNormEnv
from tests.scripted import Counter, nested_echo
from tests.scripted.cells import OpsCounter
from tests.scripted.games import Knockout
from tests.scripted.teams import Relay
from tests.support import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:.*(infinity|symmetric|not having a spec)")


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("CartPole-v1", {"backend": "compiled"}),
        pytest.param("Acrobot-v1", {"backend": "envpool"}, marks=pytest.mark.slow),
        pytest.param(
            "Pendulum-v1",
            {"backend": "process", "env_kwargs": {"render_mode": "rgb_array"}},
            marks=pytest.mark.slow,
        ),
        ("Blackjack-v1", {"autoreset": True}),
        (nested_echo, {}),
        (Relay, {}),
    ],
)
def test_one_instance_passes_gymnasiums_checker(build, source, options):
    check_env(build(source, **options).to_gymnasium())


def test_a_cell_wrapper_is_seen_through_the_view(build):
    view = RescaleAction(build("Pendulum-v1")).to_gymnasium()
    peer = gymnasium.make("Pendulum-v1")
    assert_same(view.reset(seed=1)[0], peer.reset(seed=1)[0])
    assert_same(view.step(np.float32([1]))[:4], peer.step(np.float32([2]))[:4], 1e-6)


@pytest.mark.parametrize("mode", ["SameStep", "Disabled"])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1"])
def test_a_batch_behaves_as_gymnasiums_own_vector(build, env_id, mode):
    view = build(env_id, 3, backend="process", autoreset=mode == "SameStep").to_gymnasium()
    peer = gymnasium.make_vec(env_id, 3, "sync", {"autoreset_mode": mode})
    assert view.metadata["autoreset_mode"] == peer.metadata["autoreset_mode"]
    assert (view.observation_space, view.action_space) == (
        peer.observation_space,
        peer.action_space,
    )
    assert_same(view.reset(seed=0)[0], peer.reset(seed=0)[0])
    endings = 0
    for action in np.random.default_rng(0).integers(2, size=(50, 3)):
        ours, theirs = view.step(action), peer.step(action)
        assert_same(ours[:4], theirs[:4])
        assert view.observation_space.contains(ours[0])
        done = ours[2] | ours[3]
        endings += done.sum()
        if done.any() and mode == "Disabled":
            assert_same(*[env.reset(options={"reset_mask": done})[0] for env in (view, peer)])
        elif done.any():
            assert_same(*[tuple(step[4]["final_obs"][done]) for step in (ours, theirs)])
    assert endings > 3


@pytest.mark.slow
def test_gymnasiums_vector_wrappers_take_it(build):
    view = build("MountainCar-v0", 2, backend="compiled").to_gymnasium()
    env = DictInfoToList(RecordEpisodeStatistics(view))
    env.reset(seed=0)
    infos = [env.step(np.ones(2, int))[4] for _ in range(200)]
    assert infos[-1][1]["episode"]["r"] == -200


def test_call_and_attributes_are_as_in_gymnasiums_vectors(python_env):
    def use(vector):
        vector.set_attr("limit", 7)
        found = [vector.get_attr("limit")]
        vector.set_attr("steps", (1, 5, 9))
        with pytest.raises(ValueError, match="3"):
            vector.set_attr("steps", [1, 5])
        found += [vector.call("steps"), vector.call("add", 1, second=2), vector.get_attr("steps")]
        vector.set_attr("limit", [[1, 5]] * 3)
        return [*found, vector.get_attr("limit")]

    view = python_env(Counter, 3).to_gymnasium()
    assert use(view) == use(gymnasium.vector.SyncVectorEnv([Counter] * 3))


def test_normalisers_learn_through_the_view_with_no_tensor_made(build, monkeypatch):
    env, twin = (RewardNormEnv(ObsNormEnv(build(Counter, 2, seed=0))) for _ in range(2))
    view, action = env.to_gymnasium(), np.array([1, 2])
    assert_same(view.reset()[0], twin.reset())
    expected = [twin.step_with_info(action) for _ in range(5)]
    with monkeypatch.context() as patch:
        patch.setattr("mindspore_envs.bridge.stateful.to_tensors", None)
        steps = [view.step(action) for _ in expected]
    for step, (observation, reward, _, info) in zip(steps, expected, strict=True):
        assert_same((step[0], step[1].astype(np.float32)), (observation, reward))
        assert_same(
            (step[3], step[4]["episode_return"]), (info["truncated"], info["episode_return"])
        )
    assert_same(env.step(action), twin.step(action))


@pytest.mark.parametrize("method", ["to_sb3", "to_xuance"])
def test_a_trainers_view_refuses_what_it_cannot_show(build, method):
    refused = {
        "num_envs=1": build(Counter),
        "autoreset=True": build(Counter, 2, autoreset=False),
        "Write step_with_info": OpsCounter(2),
        "game in turns": build(Knockout, 2),
    }
    for words, env in refused.items():
        with pytest.raises(ValueError, match=words):
            getattr(env, method)()


@pytest.mark.parametrize(("extra", "package"), [("sb3", "stable_baselines3"), ("xuance", "xuance")])
def test_a_missing_trainer_is_named_with_its_extra(build, monkeypatch, extra, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"{package}.*\[{extra}\]"):
        getattr(build(Counter, 1), f"to_{extra}")()
