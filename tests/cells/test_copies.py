"""A copy of a cell is independent, or refused."""

import copy
import pickle

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor, nn

from mindspore_envs import HostOperator, ObsNormEnv, Rollout, RunningMeanStd, Space
from tests.scripted import Counter
from tests.scripted.cells import OpsCounter, count_up
from tests.support import in_mode, numpy

ROWS = Tensor([[1.0, 2.0], [3.0, 6.0]])


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture(params=[copy.deepcopy, copy.copy, pickled])
def duplicate(request):
    return request.param


def test_statistics(duplicate, either_mode):
    original = RunningMeanStd(2)
    original.add(ROWS)
    twin = duplicate(original)
    in_mode(either_mode, twin.add)(ROWS * 3)
    assert (numpy(original.count), numpy(original.mean).tolist()) == (2, [2, 4])
    assert (numpy(twin.count), numpy(twin.mean).tolist()) == (4, [4, 8])
    assert [each.name for each in twin.get_parameters()] == [
        each.name for each in original.get_parameters()
    ]


def test_a_space_takes_its_stream_along(duplicate):
    original = Space(spaces.Dict(x=spaces.Box(0, 1, (2,))))
    original.seed(0)
    original.sample()
    drawn = in_mode("jit", duplicate(original).sample)()
    assert drawn["x"].tolist() == numpy(original.sample())["x"].tolist()


class Tape:
    calls = 0

    def __call__(self):
        self.calls += 1
        return self.calls


def test_an_operator(duplicate):
    original = HostOperator(Tape(), [], spaces.Discrete(9))
    twin = duplicate(original)
    assert [in_mode("jit", twin)(), numpy(twin()), numpy(original())] == [1, 2, 1]


@pytest.mark.slow_to_compile
@pytest.mark.parametrize(
    ("duplicate", "mode"), [(copy.deepcopy, "jit"), (copy.copy, "eager"), (pickled, "eager")]
)
@pytest.mark.extended_with("jit")
def test_a_normalised_rollout_over_an_environment_in_operators(duplicate, mode):
    original = Rollout(ObsNormEnv(OpsCounter(2)), ones, 2)
    observation = original.env.reset()
    twin = duplicate(original)
    assert in_mode(mode, twin)(observation)[1]["info"]["episode_length"].T.tolist() == [[1, 2]] * 2
    assert [numpy(each.env.statistics.count) for each in (original, twin)] == [2, 6]
    info = numpy(original.env.step_with_info(Tensor([1, 1]))[3])
    assert (info["episode_length"].tolist(), info["next_observation"].tolist()) == (
        [1, 1],
        [[1]] * 2,
    )


def ones(observation):
    return Tensor([1, 1])


class Network(nn.Cell):
    def __init__(self, statistics):
        super().__init__()
        self.statistics, self.layer = statistics, nn.Dense(3, 1)

    def construct(self, x):
        return self.layer(self.statistics(x))


class Pair(nn.Cell):
    def __init__(self, online):
        super().__init__()
        self.online, self.target = online, copy.deepcopy(online)

    def construct(self, x):
        return self.online(x), self.target(x)


def test_an_environment_is_refused(build, duplicate):
    env = build(Counter, 2)
    for cell in (env, ObsNormEnv(env), Rollout(env, count_up, 2)):
        with pytest.raises(TypeError, match=r"cannot be copied.*env\.statistics"):
            duplicate(cell)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_target_network_holds_the_statistics_as_that_refusal_says(build, frozen):
    env = ObsNormEnv(build(Counter, 2, seed=0))
    env.reset()
    pair, x = Pair(Network(env.statistics)), Tensor(np.ones((1, 3), np.float32))
    if frozen:
        pair.online.statistics.freeze()
        pair.target.statistics.freeze()
    run = in_mode("jit", pair)
    online, target = run(x)
    env.step([1, 2])
    later, same = run(x)
    assert online == target == same and (later == same) == frozen


def test_a_checkpoint_of_another_width_changes_nothing():
    wide, narrow = RunningMeanStd(3), RunningMeanStd(2)
    wide.add(np.ones((5, 3)))
    ms.save_checkpoint(wide, "wide.ckpt")
    with pytest.raises(RuntimeError, match="same shape"):
        ms.load_param_into_net(narrow, ms.load_checkpoint("wide.ckpt"))
    assert [numpy(each).sum() for each in (narrow.count, narrow.mean, narrow.var)] == [0, 0, 2]
    with pytest.raises(ValueError, match=r"has shape \(2,\), got \(1,\)"):
        narrow.mean.set_data(Tensor([1.0]))
