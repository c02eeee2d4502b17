"""Normalisers given odd names, values that are not finite, and checkpoints that do not fit."""

import itertools

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from mindspore import Parameter, Tensor

from mindspore_envs import ObsNormEnv, RewardNormEnv, RunningMeanStd
from mindspore_envs.transforms.moments import Moments
from tests.scripted import Counter, Echo
from tests.support import ROOT, assert_same, in_mode, moments, numpy, script

WIDE, FLAGS = spaces.Box(5, 6, (2,)), spaces.Box(0, 1, (2,))


def test_only_masks_are_left_raw(build):
    features = {"unmasked_speed": FLAGS, "damask": WIDE, "mask_size": WIDE, "masked": FLAGS}
    masks = {"action_mask": WIDE, "padMask": WIDE, "masks_2": WIDE, "mask_of_x": FLAGS}
    inner = build(lambda: Echo(spaces.Dict(features | masks | {"bitmask": FLAGS})))
    assert ObsNormEnv(inner).statistics.keys() == features.keys()
    assert list(ObsNormEnv(inner, keys=["padMask"]).statistics) == ["padMask"]


def test_saves_from_when_a_part_was_left_raw_still_load(build):
    space = spaces.Dict(speed=WIDE, unmasked_speed=WIDE)

    def halves(env):
        return TransformObservation(env, lambda x: {"speed": x[:2], "unmasked_speed": x[2:]}, space)

    options = {"seed": 0, "resumable": True, "wrappers": [halves]}
    old, new = (
        ObsNormEnv(build("CartPole-v1", 2, **options), warmup=0, keys=keys)
        for keys in (["speed"], None)
    )
    action = old.action_space.sample()
    old.reset(), old.step(action), new.reset()
    ms.save_checkpoint(old, "old.ckpt", choice_func=lambda x: x.endswith(("count", "mean", "var")))
    ms.load_checkpoint("old.ckpt", new)
    new.set_state(old.get_state())
    assert_same(new.step(action)[0], old.step(action)[0])


def test_each_feature_counts_its_own_finite_values():
    rng = np.random.default_rng(0)
    data = rng.normal([1e6, 5, 0, 0], 1, (60, 4))
    data[rng.random(data.shape) < 0.4] = np.nan
    data[:20, 1] = data[:, 3] = np.nan
    given = np.where(np.isnan(data), rng.choice([np.nan, np.inf, -np.inf, 1e200], data.shape), data)
    statistics, nothing = RunningMeanStd(4), Moments.of_nothing((4,))
    for start, end in itertools.pairwise([0, 1, 2, 9, 10, 30, 31, 60]):
        statistics.add(given[start:end])
    shared = nothing.merged(given[:9])
    joined = shared.merged(given[9:30]).joined(shared, shared.merged(given[30:]))
    mean, var = [*np.nanmean(data[:, :3], 0), 0], [*np.nanvar(data[:, :3], 0), 1]
    for found in (moments(statistics), joined[:3]):
        assert_same(found, (int(np.isfinite(data).any(1).sum()), mean, var), 1e-8)


class Blind(Counter):
    def step(self, action):
        observation, *rest = super().step(action)
        return np.float32([*observation[:2], np.inf]), *rest

    def reset(self, **arguments):
        return np.float32([*super().reset(**arguments)[0][:2], np.inf]), {}


def test_an_infinite_feature_is_clipped_and_the_others_are_normalised(build):
    env = ObsNormEnv(build(Blind, 2), warmup=0)
    env.reset()
    assert_same(env.step([1, 1])[0], [[1, 1, 10]] * 2, 1e-6)
    assert_same(env.normalize(Tensor([1, 1, np.inf], ms.float32)), [1, 1, 10], 1e-6)


def test_frozen_statistics_stop_their_normalisers(build):
    env = RewardNormEnv(ObsNormEnv(build(Counter, 2)))
    env.reset()
    counted = []
    for switch in ("unfreeze", "freeze", "unfreeze"):
        for each in (env, env.env):
            getattr(each.statistics, switch)()
        env.step([1, 2])
        counted.append((moments(env.statistics)[0], env.env.frozen))
        assert (moments(env.env.statistics)[0] == 4) == (len(counted) < 3)
    assert counted == [(2, False), (2, True), (4, False)]


@pytest.mark.parametrize("shape", [(3, 1), (), (4, 3)])
def test_statistics_refuse_another_shape(either_mode, shape):
    with pytest.raises(ValueError, match=r"feature shape \(4,\)"):
        in_mode(either_mode, RunningMeanStd((4,)))(Tensor(np.ones(shape, np.float32)))


def saved_by(env, steps=20):
    env.reset()
    for _ in range(steps):
        env.step([1, 2])
    return {x.name: Parameter(Tensor(numpy(x).copy()), x.name) for x in env.get_parameters()}


@pytest.mark.parametrize(
    ("name", "value"), [("var", -1), ("var", np.nan), ("mean", np.inf), ("count", -2)]
)
def test_a_checkpoint_of_impossible_values_changes_nothing(build, name, value):
    saved, env = saved_by(ObsNormEnv(build(Counter, 2))), ObsNormEnv(build(Counter))
    key = f"obs_norm.{name}"
    saved[key] = Parameter(Tensor(np.full(saved[key].shape, value, float)), key)
    with pytest.raises(ValueError, match=f"{key} .* earlier checkpoint"):
        ms.load_param_into_net(env, saved)
    assert_same(moments(env.statistics), (0, [0] * 3, [1] * 3))


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [(ObsNormEnv, "clip", 2), (ObsNormEnv, "warmup", 99), (RewardNormEnv, "discount", 0.5)],
)
def test_a_checkpoint_of_other_arguments_is_refused(build, kind, key, value):
    saved = saved_by(kind(build(Counter, 2), **{key: value}))
    default, same = kind(build(Counter)), kind(build(Counter), **{key: value})
    with pytest.raises(ValueError, match=f"saved by a normaliser with {key}={value}, and this"):
        ms.load_param_into_net(default, saved)
    assert ms.load_param_into_net(same, saved) == ([], [])
    assert moments(default.statistics)[0] == 0 < moments(same.statistics)[0]


def test_a_warm_up_that_is_over_and_a_checkpoint_of_format_1_fit_any_arguments(build):
    env = ObsNormEnv(build(Counter))
    assert ms.load_param_into_net(env, saved_by(ObsNormEnv(build(Counter, 2), warmup=0)))[0] == []
    env = ObsNormEnv(build("Pendulum-v1"), clip=2)
    ms.load_checkpoint(str(ROOT / "tests/data/normalizers-v1.ckpt"), env)
    assert moments(env.statistics)[0] == 88


@pytest.mark.slow
def test_a_forked_child_has_wrapper_cells_of_its_own(tmp_path):
    text = """
        import os, signal
        from mindspore_envs import FrameStackEnv, ObsNormEnv, RescaleAction, RewardNormEnv, make

        seen = ObsNormEnv(make("Pendulum-v1", 2, seed=0), warmup=0)
        env = RescaleAction(FrameStackEnv(RewardNormEnv(seen)))

        def play():
            env.reset()
            env.step([[0.5], [-1.0]])
            env.send([[0.5], [-1.0]])
            reward = env.recv()[1].asnumpy()
            print(seen.statistics.count.asnumpy(), reward.round(4), flush=True)

        for _ in range(5):
            env.reset()  # Its assignments are still under way at the fork.
            if not (child := os.fork()):
                signal.alarm(20)
                play()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            play()
        """
    lines = script(text, tmp_path).stdout.splitlines()
    assert lines[0::2] == lines[1::2] and lines[-1].startswith("40.0 ")


def test_normalize_takes_arrays_for_the_parts_that_it_leaves_raw(build):
    space = spaces.Dict(kind=spaces.Discrete(3), x=spaces.Box(-1, 1, (2,)))
    env = ObsNormEnv(build(lambda: Echo(space), 2, seed=0), warmup=0)
    env.reset()
    raw = numpy(env.env.reset())
    assert_same(env.normalize(raw)["kind"], raw["kind"])
