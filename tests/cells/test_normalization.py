"""Running statistics, and the cells that normalise by them."""

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor, nn

from mindspore_envs import ObsNormEnv, RewardNormEnv, Rollout, RunningMeanStd, Wrapper, evaluate
from tests.scripted import FATAL, QUIT, Counter, Echo, Fragile
from tests.scripted_cells import OpsCounter, always
from tests.support import ROOT, assert_same, in_mode, numpy, script


def moments(statistics):
    return tuple(numpy(part).copy() for part in (statistics.count, statistics.mean, statistics.var))


def moments_of(rows):
    rows = np.array(rows, float)
    return len(rows), rows.mean(0), rows.var(0)


@pytest.fixture(params=["joined", "apart"])
def inner(request, build):
    """Builds an environment that a normaliser shares an operator with, or one that it cannot."""
    return lambda *args, **kwargs: (Wrapper if request.param == "apart" else lambda env: env)(
        build(*args, **kwargs)
    )


def test_statistics_stay_accurate(mode):
    statistics = RunningMeanStd(2)
    data = np.random.default_rng(0).normal([1e6, 0], [1, 1e-3], (4, 5, 50, 2))

    def count_and_use(x):
        statistics.add(x)
        return statistics(x)

    run = in_mode(mode, count_and_use)
    standard = [run(Tensor(batch)) for batch in data][-1]
    count, mean, var = moments_of(data.reshape(-1, 2))
    assert_same(moments(statistics), (count, mean, var), 1e-9)
    assert_same(standard, (data[-1] - mean) / np.sqrt(var + 1e-8), 1e-5)

    statistics.count.set_data(Tensor(1e9, ms.float64))
    run(Tensor(np.broadcast_to(mean + np.array([1000, 0]), data[0].shape)))
    share = 250 / (1e9 + 250)
    assert moments(statistics)[0] == 1e9 + 250
    assert moments(statistics)[1][0] - mean[0] == pytest.approx(1000 * share, rel=1e-5)
    assert moments(statistics)[2][0] == pytest.approx((1 - share) * (var[0] + 1e6 * share))
    before = moments(statistics)
    statistics.add([[np.nan, 1], [1, np.inf]])
    statistics.freeze()
    run(Tensor(data[0]))
    assert_same(moments(statistics), before)


def test_each_real_observation_counts_once(inner, build, either_mode):
    env, raw = ObsNormEnv(inner(Counter, 3, seed=0), 1.5, 5), build(Counter, 3, seed=0)

    def calls(env):
        def run(action):
            first = env.reset()
            env.step(action[:1], [2])
            step = env.step_with_info(action)
            env.send(action[:1], [0])
            return first, step, env.recv(), env.reset_where(action == 2), env.reset([1])

        return run

    action = Tensor([1, QUIT, 2])
    first, step, received, where, last = in_mode(either_mode, calls(env))(action)
    plain = in_mode("eager", calls(raw))(action)
    seen = [*plain[0], [1, 1, plain[0][2, 2]], *plain[1][0], plain[1][3]["next_observation"][1]]

    def standard(x):
        _, mean, var = moments_of(seen)
        return np.clip((x - mean) / np.sqrt(var + 1e-8), -1.5, 1.5)

    assert_same(first, plain[0])
    assert_same(step[0], standard(plain[1][0]), 1e-5)
    assert_same(step[3]["next_observation"], standard(plain[1][3]["next_observation"]), 1e-5)
    assert received[0][0].any() and not received[0][1:].any()
    seen += [plain[2][0][0], plain[3][2], plain[4][0]]
    assert_same(moments(env.statistics), moments_of(seen), 1e-9)
    assert_same(in_mode(either_mode, env.normalize)(Tensor(plain[4])), last, 1e-6)
    assert env.observation_space.contains(where) and env.info_space.contains(step[3])


def test_a_restart_counts_nothing_twice(build):
    env = ObsNormEnv(build(Fragile, 1, backend="process", max_restarts=1))
    env.reset()
    env.step([FATAL])
    assert moments(env.statistics)[0] == 2


def test_a_dict_gives_up_its_float_parts_and_never_masks(inner, either_mode):
    box = spaces.Box(5, 6, (2,))
    image = spaces.Box(0, 255, (2,), np.uint8)
    space = spaces.Dict(
        action_mask=box, gear=spaces.Discrete(3), image=image, more=spaces.Tuple([box])
    )
    env = ObsNormEnv(inner(lambda: Echo(space), 8, seed=0), warmup=0)
    assert list(env.statistics) == ["more.0"]

    def policy(observation):
        return env.action_space.sample()

    trajectory = in_mode(either_mode, Rollout(env, policy, 6))(env.reset())[1]
    action, seen = trajectory["action"], trajectory["info"]["next_observation"]
    assert_same({**seen, "more": 0}, {**action, "more": 0})
    last = {key: Tensor(action[key][-1]) for key in ("action_mask", "gear", "image")}
    last["more"] = (Tensor(action["more"][0][-1]),)
    assert_same(in_mode(either_mode, env.normalize)(last)["more"][0], seen["more"][0][-1], 1e-6)
    images = ObsNormEnv(inner(lambda: Echo(space)), keys=["image"])
    assert numpy(images.reset())["image"].dtype == np.float32
    for keys in (["action_mask"], ["gear"], ["absent"]):
        with pytest.raises(ValueError, match="keys may name"):
            ObsNormEnv(env.env, keys=keys)


def test_the_discounted_return_is_cleared_by_truncation_and_reset(inner, either_mode):
    env = RewardNormEnv(inner(Counter, 2), 0.5)

    def run(action):
        env.reset()
        first = env.step(action)[1]
        env.step(action[:1], [0])
        env.send(action[:1], [0])
        env.recv()
        env.reset_where(Tensor([False, True]))
        return first, env.step_with_info(action)

    first, (_, reward, _, info) = in_mode(either_mode, run)(Tensor([2, 2]))
    returns = [2, 2, 3, 3.5, 2, 2]
    assert_same(moments(env.statistics), moments_of(returns), 1e-9)
    assert_same((first, reward), ([2, 2], [2 / np.std(returns)] * 2), 1e-6)
    assert info["episode_return"].tolist() == [2, 2]


def test_a_rollout_gives_the_numbers_of_single_steps(inner, either_mode):
    env, twin = (RewardNormEnv(ObsNormEnv(inner(Counter, 2, seed=0), warmup=3)) for _ in range(2))
    action = Tensor([1, 2])
    trajectory = in_mode(either_mode, Rollout(env, always(action), 10))(env.reset())[1]
    twin.reset()
    for time in range(10):
        _, reward, _, info = twin.step_with_info(action)
        assert_same(trajectory["reward"][time], reward)
        assert_same(trajectory["info"]["next_observation"][time], info["next_observation"])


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
    with pytest.warns(UserWarning, match="frozen and has no statistics"):
        evaluate(ObsNormEnv(build(Counter)), always(QUIT), 1)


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


def test_a_checkpoint_of_format_1_loads(build):
    env, expected = RewardNormEnv(ObsNormEnv(build("Pendulum-v1"))), trained(build).env
    ms.load_param_into_net(env, ms.load_checkpoint(str(ROOT / "tests/data/normalizers-v1.ckpt")))
    for loaded, fresh in [(env, expected), (env.env, expected.env)]:
        assert_same(moments(loaded.statistics), moments(fresh.statistics), 1e-5)


def test_two_sets_of_statistics_need_two_names(build):
    def pair(name):
        envs = [ObsNormEnv(build(Counter)), ObsNormEnv(build(Counter), name=name)]
        return nn.CellList(envs)

    ms.save_checkpoint(pair("other"), "two.ckpt")
    assert len(ms.load_checkpoint("two.ckpt")) == 6
    with pytest.raises(ValueError):
        ms.load_param_into_net(pair("obs_norm"), ms.load_checkpoint("two.ckpt"))


def test_a_frozen_normaliser_exports_with_its_policy(build):
    model, x = trained(build), Tensor(np.ones((5, 3), np.float32))
    model.env.env.freeze()
    ms.export(model, x, file_name="policy", file_format="MINDIR")
    assert_same(nn.GraphCell(ms.load("policy.mindir"))(x), model(x), 1e-6)
    assert np.abs(numpy(model(x) - model.layer(x))).max() > 0.01
