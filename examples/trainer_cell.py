"""A trainer in the style of MindSpore RL: an Environment of your own, in a Cell, in either mode.

The agent is an actor and a critic that learn from replay, each with an optimiser of its own.
"""

import argparse
import logging
import os
from pathlib import Path

import mindspore as ms
import numpy as np
from gymnasium.spaces import Box, Discrete
from mindspore import Tensor, nn, ops
from tensorboard.summary import Writer

from mindspore_envs import Actor, Environment, ReplayBuffer, Space, make

# nn.Adam warns that an operator for sparse gradients is deprecated, though it never runs that one.
logging.getLogger(f"ME.mindspore.log.{os.getpid()}").addFilter(lambda x: "deprecated" not in x.msg)
STEPS_IN_A_ROUND, BATCH_SIZE, ENTROPY_WEIGHT = 40, 128, 0.05


class Catch:
    """A plain Python simulator. A ball falls, and a paddle moves left or right to catch it."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng()

    def reset(self) -> np.ndarray:
        self.ball, self.height, self.paddle = self.rng.integers(-3, 4), 4, 0
        return self.look()

    def step(self, action: int) -> tuple[np.ndarray, float, bool]:
        self.paddle += action - 1
        self.height -= 1
        has_landed = self.height == 0
        return self.look(), float(has_landed and self.paddle == self.ball), has_landed

    def look(self) -> np.ndarray:
        return np.array([self.ball - self.paddle, self.height], np.float32)


class CatchEnvironment(Environment):
    """The simulator as a cell: four spaces, and an operator for each of its two calls."""

    def __init__(self) -> None:
        super().__init__()
        self.game = Catch()
        self.observation_space = Space(Box(-7, 7, (2,)))
        self.action_space = Space(Discrete(3))
        self.reward_space = Space(Box(0, 1, ()))
        self.done_space = Space(Box(0, 1, (), bool))
        self.reset_game = operator(self.game.reset, [], [self.observation_space])
        results = [self.observation_space, self.reward_space, self.done_space]
        self.step_game = operator(self.game.step, [self.action_space], results)

    def seed(self, seed: int) -> None:
        self.game.rng = np.random.default_rng(seed)

    def reset(self) -> Tensor:
        return self.reset_game()[0]

    def step(self, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.step_game(action)


def operator(function: object, inputs: list[Space], outputs: list[Space]) -> ops.PyFunc:
    return ops.PyFunc(
        function,
        [space.ms_dtype for space in inputs],
        [space.shape for space in inputs],
        [space.ms_dtype for space in outputs],
        [space.shape for space in outputs],
    )


def network_for(env: Environment) -> nn.Cell:
    """A number for each action, from an observation. The spaces give both sizes."""
    inputs, outputs = env.observation_space.size, env.action_space.num_values
    return nn.SequentialCell(nn.Dense(inputs, 64), nn.Tanh(), nn.Dense(64, outputs))


class CriticLoss(nn.Cell):
    def __init__(self, critic: nn.Cell, action_space: Space) -> None:
        super().__init__(auto_prefix=False)
        self.critic, self.action_space = critic, action_space

    def construct(self, observation: Tensor, action: Tensor, target: Tensor) -> Tensor:
        value = (self.critic(observation) * self.action_space.flatten(action)).sum(-1)
        return ((value - target) ** 2).mean()


class PolicyLoss(nn.Cell):
    def __init__(self, policy: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.policy = policy

    def construct(self, observation: Tensor, values: Tensor) -> Tensor:
        log_probs = ops.log_softmax(self.policy(observation), -1)
        return (log_probs.exp() * (ENTROPY_WEIGHT * log_probs - values)).sum(-1).mean()


def learner(name: str, loss: nn.Cell) -> nn.TrainOneStepCell:
    """A step of Adam. Every optimiser has a `global_step`, so each learner gets its own names."""
    cell = nn.TrainOneStepCell(loss, nn.Adam(loss.trainable_params(), 0.01))
    cell.update_parameters_name(f"{name}.")
    return cell


class Trainer(nn.Cell):
    """One round of the classic loop: act, step, store and learn."""

    def __init__(self, env: Environment, seed: int) -> None:
        super().__init__(auto_prefix=False)
        self.env, self.policy, self.critic = env, network_for(env), network_for(env)
        self.train_policy = learner("policy", PolicyLoss(self.policy))
        self.train_critic = learner("critic", CriticLoss(self.critic, env.action_space))
        self.actor = Actor(self.policy, env.action_space, seed=seed)
        self.buffer = ReplayBuffer(env, 10_000, gamma=0.95, seed=seed)

    def learn(self) -> Tensor:
        batch = self.buffer.sample(BATCH_SIZE)
        seen, following = batch["observation"], batch["next_observation"]
        future = (ops.softmax(self.policy(following), -1) * self.critic(following)).sum(-1)
        self.train_critic(seen, batch["action"], batch["reward"] + batch["discount"] * future)
        return self.train_policy(seen, self.critic(seen))

    def construct(self, observation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Gives the last observation, and the total return and number of finished episodes."""
        steps, total, episodes = Tensor(0), Tensor(0.0), Tensor(0.0)
        while steps < STEPS_IN_A_ROUND:
            action = self.actor(observation)[0]
            following, reward, done, info = self.env.step_with_info(action)
            self.buffer.add_step(observation, action, reward, done, info)
            self.learn()
            # `+=` would change the constants above for the next call.
            total = total + (info["episode_return"] * done).sum()
            observation, steps, episodes = following, steps + 1, episodes + done.sum()
        return observation, total, episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=["graph", "pynative"], default="graph")
    parser.add_argument("--rounds", type=int, default=15, help="of 40 steps and 40 updates")
    parser.add_argument("--num-envs", type=int, default=8, help="instances in the batch")
    parser.add_argument("--backend", choices=["serial", "process"], default="serial")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logdir", type=Path, default=Path("runs/catch"), help="for TensorBoard")
    args = parser.parse_args()
    ms.set_context(mode=ms.GRAPH_MODE if args.mode == "graph" else ms.PYNATIVE_MODE)
    ms.set_seed(args.seed)
    if args.mode == "pynative":
        ms.runtime.launch_blocking()  # Small operators then run several times as fast.

    writer = Writer(str(args.logdir))
    with make(CatchEnvironment, args.num_envs, backend=args.backend, seed=args.seed) as env:
        trainer, observation = Trainer(env, args.seed), env.reset()
        for finished in range(1, args.rounds + 1):
            observation, total, episodes = trainer(observation)
            mean_return = total.item() / episodes.item()
            steps = finished * STEPS_IN_A_ROUND * args.num_envs
            writer.add_scalar("return", mean_return, steps)
            print(f"step {steps}: mean return {mean_return:.3f}")
    writer.close()
    print(f"To see the curve: tensorboard --logdir {args.logdir}")


if __name__ == "__main__":
    main()
