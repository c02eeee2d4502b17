"""A recurrent DQN learns from sequences to recall a cue. With --forget it can only guess."""

import argparse
import logging
import os
from typing import Any

import gymnasium
import mindspore as ms
import numpy as np
from gymnasium import spaces
from mindspore import Tensor, nn, ops

from mindspore_envs import Actor, ReplayBuffer, Rollout, evaluate, heads, jit, make

# nn.Adam warns that an operator for sparse gradients is deprecated, though it never runs that one.
logging.getLogger(f"ME.mindspore.log.{os.getpid()}").addFilter(lambda x: "SparseAdam" not in x.msg)
STEPS, WIDTH = 6, 32


class Recall(gymnasium.Env):
    """Only the first observation shows a side. Picking it in the last step pays 1, the other -1."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        super().reset(seed=seed)
        self.side, self.time = self.np_random.integers(2), 0
        return np.float32([2 * self.side - 1, 0]), {}

    def step(self, action: int) -> tuple[Any, ...]:
        self.time += 1
        is_over = self.time == STEPS
        reward = is_over * (1.0 if action == self.side else -1.0)
        return np.float32([0, self.time / STEPS]), reward, is_over, False, {}


class Values(nn.Cell):
    def __init__(self, name: str, forgets: bool) -> None:
        super().__init__()
        self.memory, self.last = nn.GRUCell(2, WIDTH), nn.Dense(WIDTH, 2)
        self.forgets = forgets
        self.update_parameters_name(f"{name}.")

    def construct(self, observation: Tensor, state: Tensor) -> tuple[Any, Tensor]:
        following = self.memory(observation, 0 * state if self.forgets else state)
        # The state before each step is stored, so that a sequence can begin at any of them.
        return (self.last(following), {"state": state}), following

    def over_time(self, observations: Tensor, state: Tensor) -> Tensor:
        values = []
        for time in range(observations.shape[0]):
            output, state = self.construct(observations[time], state)
            values.append(output[0])
        return ops.stack(values)


def main(args: argparse.Namespace) -> None:
    ms.set_seed(args.seed)
    env = make(Recall, 16, seed=args.seed)
    values, target = Values("values", args.forget), Values("target", args.forget)
    actor = Actor(values, env.action_space, heads.EpsilonGreedy(0.3), args.seed, ops.zeros(WIDTH))
    rollout = Rollout(env, actor, 1)
    extras = {"state": spaces.Box(-1, 1, (WIDTH,))}
    buffer = ReplayBuffer(env, 5000, gamma=0.9, prioritized=True, seed=args.seed, extras=extras)
    optimizer = nn.Adam(values.trainable_params(), 0.005)
    weights, target_weights = optimizer.parameters, ms.ParameterTuple(target.trainable_params())

    def loss(batch: dict[str, Any], goal: Tensor) -> tuple[Tensor, Tensor]:
        each = values.over_time(batch["observation"], batch["extras"]["state"][0])
        chosen = (each * env.action_space.flatten(batch["action"])).sum(-1)
        errors = (chosen - goal) * batch["valid"]
        return (batch["weight"] * errors.square()).mean(), errors.abs().max(axis=0)

    gradients = ms.grad(loss, None, weights, has_aux=True)

    @jit(enabled=not args.eager)
    def step(observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        observation, state, trajectory = rollout(observation, state)
        buffer.add(trajectory)
        batch = buffer.sample_sequences(32, STEPS)
        seen = ops.cat([batch["observation"][:1], batch["info"]["next_observation"]])
        future = target.over_time(seen, batch["extras"]["state"][0])[1:].max(axis=-1)
        slopes, (errors,) = gradients(batch, batch["reward"] + batch["discount"] * future)
        optimizer(slopes)
        buffer.update_priorities(batch["index"], errors)
        for at in range(len(weights)):
            ops.assign(target_weights[at], 0.95 * target_weights[at] + 0.05 * weights[at])
        return observation, state

    observation, state = env.reset(), actor.initial_state()
    for _ in range(args.updates):
        observation, state = step(observation, state)
    result = evaluate(make(Recall, 400), actor.greedy, 400, args.seed, ops.zeros((400, WIDTH)))
    print(f"Mean return over 400 episodes: {result.returns.mean():.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forget", action="store_true", help="make the network feed-forward")
    parser.add_argument("--eager", action="store_true", help="do not compile the step")
    parser.add_argument("--updates", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    main(parser.parse_args())
