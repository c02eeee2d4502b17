"""Under GRAPH_MODE, a trainer Cell compiles once for the nests that environments give."""

import warnings

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn

import mindspore_envs
from mindspore_envs import ReplayBuffer, Rollout
from tests.scripted.compiled import Race
from tests.support import assert_same, numpy

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _graph_mode(build):
    build("CartPole-v1", 1)
    ms.set_context(mode=ms.GRAPH_MODE)
    yield
    ms.set_context(mode=ms.PYNATIVE_MODE)


class Trainer(nn.Cell):
    def __init__(self, env, action):
        super().__init__()
        self.env, self.action = env, action

    def construct(self, observation):
        return self.env.step(self.action)[0], observation


class Echo(nn.Cell):
    def construct(self, nest):
        return nest


class Total(nn.Cell):
    def construct(self, parts):
        return parts[0] + parts[1]


@pytest.mark.parametrize("source", [Race, "Blackjack-v1"])
def test_a_trainer_compiles_once_for_what_it_or_the_environment_returned(build, source):
    env, twin = build(source, 2, seed=0), build(source, 2, seed=0)
    action = Tensor(np.ones(env.action_space.sample().shape, np.int32))
    trainer, observation, expected = Trainer(env, action), env.reset(), twin.reset()
    for turn in range(4):
        if turn == 2:
            observation, expected = env.step(action)[0], twin.step(action)[0]
        observation, given = trainer(observation) if turn else trainer(observation=observation)
        assert_same(given, numpy(expected))
        expected = twin.step(action)[0]
        assert_same(observation, numpy(expected))
    assert len(trainer.compile_cache) == 1


def test_a_learner_compiles_once_for_trajectories_samples_and_whole_steps(build):
    env, action = build(Race, 2, seed=0), Tensor(np.ones((2, 2), np.int32))

    def policy(observation):
        return action

    rollout, buffer, learner = Rollout(env, policy, 3), ReplayBuffer(env, 99, seed=0), Echo()
    observation = env.reset()
    for _ in range(3):
        observation, trajectory = rollout(observation)
        buffer.add(trajectory)
        nest = (trajectory, buffer.sample(4), env.step_with_info(action))
        observation = nest[2][0]
        assert_same(learner(nest), numpy(nest))
    assert len(learner.compile_cache) == len(rollout.compile_cache) == 1


@pytest.mark.parametrize("nest_of", [lambda x: [x, x], lambda x: (x, x, None)])
def test_the_second_compile_for_another_nest_warns_with_a_line_that_ends_it(nest_of):
    cell = Total()
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        cell(nest_of(Tensor([1.0])))
    with pytest.warns(RuntimeWarning, match="Total was compiled again") as caught:
        assert cell(nest_of(Tensor([2.0]))) == 4
    warning = caught.pop(RuntimeWarning)
    assert warning.filename == __file__
    names = {"cell": cell, "mindspore_envs": mindspore_envs}
    exec(str(warning.message).split("`")[1], names)
    assert [names["cell"](nest_of(Tensor([x]))) for x in (3.0, 4.0)] == [6, 8]
    assert len(cell.compile_cache) == 2


def test_a_number_in_a_tuple_is_still_a_constant():
    class Repeat(nn.Cell):
        def construct(self, pair):
            return (pair[0],) * pair[1]

    assert len(Repeat()((Tensor([1.0]), 3))) == 3
