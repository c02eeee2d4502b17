"""Soft actor-critic. Collecting, sampling and learning are one compiled step."""

import argparse
from typing import Any

import mindspore as ms
from mindspore import Tensor, nn, ops
from off_policy import Network, follow, parse, train_and_report

from mindspore_envs import Actor, Environment, ReplayBuffer, Rollout, heads

HIDDEN = 128


class Critics(nn.Cell):
    """Two estimates of an action's value. The lesser keeps the policy from exploiting errors."""

    def __init__(self, name: str, env: Environment) -> None:
        super().__init__(auto_prefix=False)
        self.seen, self.actions = env.observation_space, env.action_space
        shape = self.joined, self.seen.size + self.actions.size, HIDDEN, 1
        self.first, self.second = Network(f"{name}.0", *shape), Network(f"{name}.1", *shape)

    def joined(self, pair: tuple[Any, Tensor]) -> Tensor:
        return ops.cat([self.seen.flatten(pair[0]), self.actions.flatten(pair[1])], -1)

    def construct(self, observation: Any, action: Tensor) -> tuple[Tensor, Tensor]:
        pair = observation, action
        return self.first(pair).squeeze(-1), self.second(pair).squeeze(-1)


class SAC(nn.Cell):
    def __init__(self, env: Environment, args: argparse.Namespace) -> None:
        super().__init__(auto_prefix=False)
        seen, actions = env.observation_space, env.action_space
        network = Network("actor", seen.flatten, seen.size, HIDDEN, 2 * actions.num_values)
        self.actor = Actor(network, actions, heads.SquashedGaussian(), args.seed)
        self.critics, self.target = Critics("critic", env), Critics("target", env)
        self.log_temperature = ms.Parameter(ops.zeros(1), "log_temperature")
        self.rollout = Rollout(env, self.actor, 1)
        self.buffer = ReplayBuffer(env, args.capacity, gamma=args.gamma, seed=args.seed)
        self.batch_size, self.wanted_entropy = args.batch_size, -actions.size

        self.critic_weights = ms.ParameterTuple(self.critics.trainable_params())
        self.target_weights = ms.ParameterTuple(self.target.trainable_params())
        actor_weights = [*network.trainable_params(), self.log_temperature]
        self.optimizer = nn.AdamWeightDecay(
            [*self.critic_weights, *actor_weights], args.learning_rate
        )
        self.critic_gradients = ms.grad(self.critic_loss, None, self.critic_weights)
        self.actor_gradients = ms.grad(self.actor_loss, None, ms.ParameterTuple(actor_weights))
        follow(self.target_weights, self.critic_weights, 1.0)

    def soft_value(self, critics: Critics, observation: Any) -> tuple[Tensor, Tensor]:
        """Of an action that is drawn afresh, and that action's log-probability."""
        action, extras = self.actor(observation)
        temperature = ops.stop_gradient(self.log_temperature.exp())
        first, second = critics(observation, action)
        return ops.minimum(first, second) - temperature * extras["log_prob"], extras["log_prob"]

    def critic_loss(self, observation: Any, action: Tensor, goal: Tensor) -> Tensor:
        first, second = self.critics(observation, action)
        return ((first - goal).square() + (second - goal).square()).mean()

    def actor_loss(self, observation: Any) -> Tensor:
        value, log_prob = self.soft_value(self.critics, observation)
        surplus = ops.stop_gradient(-log_prob.mean() - self.wanted_entropy)
        return (self.log_temperature * surplus).sum() - value.mean()

    def step(self, observation: Any, progress: Tensor) -> tuple[Any, Tensor, Tensor]:
        observation, trajectory = self.rollout(observation)
        self.buffer.add(trajectory)

        batch = self.buffer.sample(self.batch_size)
        future = self.soft_value(self.target, batch["next_observation"])[0]
        goal = batch["reward"] + batch["discount"] * future
        gradients = self.critic_gradients(batch["observation"], batch["action"], goal)
        self.optimizer(gradients + self.actor_gradients(batch["observation"]))
        follow(self.target_weights, self.critic_weights, 0.02)
        return observation, trajectory["info"]["episode_return"], trajectory["info"]["episode_over"]


if __name__ == "__main__":
    flags = parse(__doc__, env="Pendulum-v1", steps=40_000, num_envs=8, learning_rate=2e-3)
    train_and_report(SAC, flags)
