"""The normalising cells: freezing, sharing, checkpoints and export."""

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor, nn

from mindspore_envs import ObsNormEnv, RewardNormEnv, Rollout, evaluate
from tests.scripted import QUIT, Counter, Echo
from tests.scripted.cells import OpsCounter, always
from tests.support import ROOT, assert_same, in_mode, moments, moments_of, numpy, script


@pytest.mark.slow_to_compile
@pytest.mark.extended_with("jit")
def test_an_environment_in_operators_and_a_single_instance(build, either_mode):
    env = RewardNormEnv(ObsNormEnv(OpsCounter(2), warmup=0))
    in_mode(either_mode, Rollout(env, always(Tensor([1, 2])), 6))(env.reset())
    assert_same(moments(env.env.statistics), moments_of([[0]] * 7 + [[1]] * 2 + [[2]] * 5), 1e-9)
    one = RewardNormEnv(ObsNormEnv(build(Counter, autoreset=True), warmup=0))
    trajectory = in_mode(either_mode, Rollout(one, always(Tensor(1)), 3))(one.reset())[1]
    assert (trajectory["reward"].shape, moments(one.env.statistics)[0]) == ((3,), 5)


def test_freezing_reaches_a_compiled_graph_and_evaluation_shares(build):
    env = ObsNormEnv(build("Pendulum-v1", 4, seed=0))
    step, action = in_mode("jit", env.step), Tensor(np.ones((4, 1), np.float32))
    env.reset()
    counts = []
    for switch in (env.unfreeze, env.freeze, env.unfreeze):
        switch()
        step(action)
        counts.append(moments(env.statistics)[0])
    evaluate(env, always(action), 1, max_steps=3)
    shared = ObsNormEnv(build("Pendulum-v1", 2), warmup=0, share=env)
    assert np.abs(numpy(shared.reset())).max() > 1
    assert [*counts, moments(env.statistics)[0]] == [8, 8, 12, 12]
    assert shared.statistics is env.statistics
    assert (env.frozen, shared.frozen) == (False, True)


def test_a_frozen_normaliser_needs_statistics(build):
    learner = RewardNormEnv(ObsNormEnv(build(Counter, 2)))
    observed = ObsNormEnv(build(Counter, 1), share=learner.env)
    env = RewardNormEnv(observed, share=learner)
    for call in (observed.reset, lambda: evaluate(learner, always([QUIT, QUIT]), 1)):
        with pytest.raises(ValueError, match="has no statistics, and is frozen"):
            call()
    learner.reset()
    assert evaluate(env, always([QUIT]), 1).lengths.tolist() == [1]
    with pytest.raises(ValueError, match="has no statistics, and is frozen"):
        env.step([1])
    assert env.get_attr("steps") == [1]
    learner.step([1, 2])
    assert numpy(env.step([1])[1]) == pytest.approx(2)


class Holder(nn.Cell):
    """With `auto_prefix` on, as users' cells are."""

    def __init__(self, env):
        super().__init__()
        self.env = env
        self.layer = nn.Dense(3, 2)

    def construct(self, x):
        return self.layer(self.env.env.normalize(x))


def trained(build):
    env = RewardNormEnv(ObsNormEnv(build("Pendulum-v1", 8, seed=0)))
    env.reset()
    for _ in range(10):
        env.step(np.ones((8, 1)))
    return Holder(env)


@pytest.mark.slow
def test_a_checkpoint_loads_in_a_new_process_at_another_size(build, tmp_path):
    model = trained(build)
    assert len(model.trainable_params()) == 2
    model.env.env.freeze()
    ms.save_checkpoint(model, "model.ckpt")
    text = """
        import mindspore as ms
        from mindspore_envs import ObsNormEnv, RewardNormEnv, make

        env = RewardNormEnv(ObsNormEnv(make("Pendulum-v1", 3)))
        normalize, x = ms.jit(env.env.normalize), ms.Tensor([1.0, 0.0, 0.0])
        assert (normalize(x) == x).all()
        assert ms.load_param_into_net(env, ms.load_checkpoint("model.ckpt"))[0] == []
        print(*normalize(x).asnumpy(), env.statistics.var.asnumpy())
        env.reset()
        print(env.env.statistics.count.asnumpy())
        """
    expected = [*numpy(model.env.env.normalize([1.0, 0, 0])), moments(model.env.statistics)[2], 91]
    assert_same(np.array(script(text, tmp_path).stdout.split(), float), expected, 1e-6)


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_of_each_format_loads(build, version):
    env, expected = RewardNormEnv(ObsNormEnv(build("Pendulum-v1"))), trained(build).env
    ms.load_checkpoint(str(ROOT / f"tests/data/normalizers-v{version}.ckpt"), env)
    for loaded, fresh in [(env, expected), (env.env, expected.env)]:
        assert_same(moments(loaded.statistics), moments(fresh.statistics), 1e-5)


def test_two_sets_of_statistics_need_two_names(build):
    def pair(name):
        envs = [ObsNormEnv(build(Counter)), ObsNormEnv(build(Counter), name=name)]
        return nn.CellList(envs)

    ms.save_checkpoint(pair("other"), "two.ckpt")
    assert len(ms.load_checkpoint("two.ckpt")) == 10
    with pytest.raises(ValueError, match=r"would keep only one.*another name="):
        ms.save_checkpoint(pair("obs_norm"), "one.ckpt")
    with pytest.raises(ValueError, match="would keep only one"):
        ms.load_param_into_net(pair("obs_norm"), ms.load_checkpoint("two.ckpt"))


@pytest.mark.parametrize("left_out", ["a.mean", "a.count", "b.var", "b.count", "a.", "b."])
def test_a_checkpoint_loads_a_whole_normaliser_or_none_of_it(build, left_out):
    space = spaces.Dict(a=spaces.Box(1, 2, (2,)), b=spaces.Box(3, 4, (1,)))
    learner, fresh = (ObsNormEnv(build(lambda: Echo(space), 2)) for _ in range(2))
    learner.reset()
    learner.step(learner.action_space.sample())
    ms.save_checkpoint(learner, "part.ckpt", choice_func=lambda name: f".{left_out}" not in name)
    with pytest.raises(ValueError, match=f"only some .* lacks .*obs_norm.{left_out}"):
        ms.load_checkpoint("part.ckpt", fresh)
    assert_same(moments(fresh.statistics["a"]), (0, [0, 0], [1, 1]))
    assert_same(moments(fresh.statistics["b"]), (0, [0], [1]))
    ms.load_param_into_net(fresh, {})
    ms.save_checkpoint(learner, "whole.ckpt")
    ms.load_checkpoint("whole.ckpt", nn.CellList([fresh.statistics["a"], fresh]))
    for key in "ab":
        assert_same(moments(fresh.statistics[key]), moments(learner.statistics[key]))


def test_a_frozen_normaliser_exports_with_its_policy(build):
    model, x = trained(build), Tensor(np.ones((5, 3), np.float32))
    model.env.env.freeze()
    ms.export(model, x, file_name="policy", file_format="MINDIR")
    assert_same(nn.GraphCell(ms.load("policy.mindir"))(x), model(x), 1e-6)
    assert np.abs(numpy(model(x) - model.layer(x))).max() > 0.01
