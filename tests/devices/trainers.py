"""A script that trains small DQNs under each compiler, and compares them with their eager runs.

Neither has an Actor, so only its host operators tell the library about the graph. Its optimiser's
state is new when the graph first runs.
"""

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

import mindspore_envs as envs
from tests.scripted import Counter
from tests.scripted.networks import dense
from tests.support import assert_same, numpy


class Trainer(nn.Cell):
    def __init__(self):
        super().__init__()
        self.env = envs.make(Counter, 2, seed=0)
        self.online, self.target = dense(3, 4), dense(3, 4)
        self.rollout = envs.Rollout(self.env, self.env_action, 2)
        self.buffer = envs.ReplayBuffer(self.env, 99, seed=0)
        self.optimizer = nn.Adam(self.online.trainable_params(), 0.1)
        self.gradients = ms.grad(self.loss, None, self.optimizer.parameters)

    def env_action(self, observation):
        return self.online(observation).argmax(-1).astype(ms.int32)

    def loss(self, rows, goal):
        error = self.online(rows) - goal
        return (error * error).mean()

    def learn(self):
        turn = Tensor(0, ms.int32)
        while turn < 2:
            batch = self.buffer.sample(4)
            goal = batch["reward"].reshape(-1, 1) + self.target(batch["next_observation"])
            self.optimizer(self.gradients(batch["observation"], goal))
            turn = turn + 1
        return turn

    def construct(self, observation):
        observation, steps = self.rollout(observation)
        self.buffer.add(steps)
        if self.buffer.size() >= 8:
            self.learn()
        return observation


class Tracker(nn.Cell):
    """Its graph has a loop and an Actor's weights, and no host operator."""

    def __init__(self):
        super().__init__()
        self.actor = envs.Actor(dense(3, 4), envs.make(Counter, 2).action_space, seed=0)
        self.online, self.target = self.actor.network, dense(3, 4)

    def construct(self, observation):
        turn = Tensor(0, ms.int32)
        while turn < 2:
            ops.assign(self.target.bias, self.target.bias + self.online.bias + 1)
            turn = turn + 1
        return observation + turn


def history(build, compiled):
    """The Parameters after each round. Between rounds, they are loaded and used eagerly."""
    cell, seen = build(), []
    one_round = compiled(cell)
    observation = cell.env.reset() if build is Trainer else Tensor([0.0])
    for round_ in range(4):
        observation = one_round(observation)
        seen.append(tuple(numpy(x * 1).copy() for x in cell.get_parameters()))
        if round_:
            cell.target.bias.set_data(Tensor(np.full(4, (-9.0) ** round_, np.float32)))
    return tuple(seen)


def under_ms_jit(cell):
    @ms.jit
    def one_round(observation):
        return cell(observation)

    return one_round


def in_graph_mode(cell):
    def one_round(observation):
        ms.set_context(mode=ms.GRAPH_MODE)
        observation = cell(observation)
        ms.set_context(mode=ms.PYNATIVE_MODE)
        return observation

    return one_round


if __name__ == "__main__":
    for build in (Trainer, Tracker):
        expected = history(build, lambda cell: cell)
        assert not all(map(np.array_equal, expected[0], expected[1]))
        for compiled in (in_graph_mode, under_ms_jit, envs.jit):
            print(build.__name__, compiled.__name__, flush=True)
            assert_same(history(build, compiled), expected, 1e-4)
