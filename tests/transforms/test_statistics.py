"""What the normalisers count, and the numbers that they give."""

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor

from mindspore_envs import ObsNormEnv, RewardNormEnv, Rollout, RunningMeanStd, Wrapper
from tests.scripted import FATAL, QUIT, Counter, Echo, Fragile
from tests.scripted.cells import always
from tests.support import assert_same, in_mode, moments, moments_of, narrowed, numpy

pytestmark = pytest.mark.usefixtures("copying_tensors")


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
    assert_same(standard, narrowed((data[-1] - mean) / np.sqrt(var + 1e-8)), 1e-5)

    statistics.count.set_data(Tensor(1e9, ms.float64))
    run(Tensor(np.broadcast_to(mean + np.array([1000, 0]), data[0].shape)))
    share = 250 / (1e9 + 250)
    assert moments(statistics)[0] == 1e9 + 250
    assert moments(statistics)[1][0] - mean[0] == pytest.approx(1000 * share, rel=1e-5)
    assert moments(statistics)[2][0] == pytest.approx((1 - share) * (var[0] + 1e6 * share))
    before = moments(statistics)
    statistics.add([[np.nan, np.inf]])
    statistics.freeze()
    run(Tensor(data[0]))
    assert_same(moments(statistics), before)


@pytest.mark.slow_to_compile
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
        return np.clip((x - mean) / np.sqrt(var + 1e-8), -1.5, 1.5).astype(np.float32)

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


@pytest.mark.slow_to_compile
@pytest.mark.extended_with("jit")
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


@pytest.mark.slow_to_compile
@pytest.mark.extended_with("jit")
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


@pytest.mark.slow_to_compile
@pytest.mark.extended_with("jit")
def test_a_rollout_gives_the_numbers_of_single_steps(inner, either_mode):
    env, twin = (RewardNormEnv(ObsNormEnv(inner(Counter, 2, seed=0), warmup=3)) for _ in range(2))
    action = Tensor([1, 2])
    trajectory = in_mode(either_mode, Rollout(env, always(action), 10))(env.reset())[1]
    twin.reset()
    for time in range(10):
        _, reward, _, info = twin.step_with_info(action)
        assert_same(trajectory["reward"][time], reward)
        assert_same(trajectory["info"]["next_observation"][time], info["next_observation"])
