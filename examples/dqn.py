"""Double DQN with n-step returns. Collecting, sampling and learning are one compiled step."""

import argparse
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops
from off_policy import Network, follow, parse, train_and_report

from mindspore_envs import Actor, Environment, ReplayBuffer, Rollout, heads


class DQN(nn.Cell):
    def __init__(self, env: Environment, args: argparse.Namespace) -> None:
        super().__init__(auto_prefix=False)
        seen, actions = env.observation_space, env.action_space
        shape = seen.flatten, seen.size, 128, actions.num_values
        self.values, self.target = Network("values", *shape), Network("target", *shape)
        self.actor = Actor(self.values, actions, heads.EpsilonGreedy(1.0), args.seed)
        self.rollout = Rollout(env, self.actor, 1)
        self.buffer = ReplayBuffer(env, args.capacity, n_step=8, gamma=args.gamma, seed=args.seed)
        self.one_hot, self.batch_size = actions.flatten, args.batch_size
        rates = Tensor(np.linspace(args.learning_rate, 0, args.rounds + 1), ms.float32)
        self.optimizer = nn.AdamWeightDecay(self.values.trainable_params(), rates)
        self.gradients = ms.grad(self.loss, None, self.optimizer.parameters)
        self.target_weights = ms.ParameterTuple(self.target.trainable_params())
        follow(self.target_weights, self.optimizer.parameters, 1.0)

    def loss(self, observation: Any, action: Tensor, goal: Tensor) -> Tensor:
        value = (self.values(observation) * self.one_hot(action)).sum(-1)
        return (value - goal).square().mean()

    def step(self, observation: Any, progress: Tensor) -> tuple[Any, Tensor, Tensor]:
        ops.assign(self.actor.head.epsilon, (1 - 5 * progress).clip(0.05, 1))
        observation, trajectory = self.rollout(observation)
        self.buffer.add(trajectory)

        batch = self.buffer.sample(self.batch_size)
        following = batch["next_observation"]
        future = (self.target(following) * self.one_hot(self.actor.greedy(following))).sum(-1)
        goal = batch["reward"] + batch["discount"] * future
        self.optimizer(self.gradients(batch["observation"], batch["action"], goal))
        follow(self.target_weights, self.optimizer.parameters, 0.02)
        return observation, trajectory["info"]["episode_return"], trajectory["info"]["episode_over"]


if __name__ == "__main__":
    flags = parse(__doc__, env="CartPole-v1", steps=160_000, num_envs=32, learning_rate=2e-3)
    train_and_report(DQN, flags)
