"""PPO with a GRU, on a task that cannot be solved without memory.

The loss runs the network over whole trajectories again, so a minibatch is a set of instances.
"""

import argparse
import logging
import os
from typing import Any

import gymnasium
import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops
from tqdm import trange

from mindspore_envs import Actor, Environment, Rollout, advantages, evaluate, jit, make, map_nest

# nn.Adam warns that an operator for sparse gradients is deprecated, though it never runs that one.
logging.getLogger(f"ME.mindspore.log.{os.getpid()}").addFilter(lambda x: "SparseAdam" not in x.msg)

NUM_ENVS, ROLLOUT_STEPS, EPOCHS, MINIBATCHES, WIDTH = 64, 16, 4, 2, 32
LEARNING_RATE, GAMMA, TRACE, CLIP, ENTROPY_WEIGHT, MAX_GRAD_NORM = 3e-3, 0.99, 0.95, 0.2, 0.01, 0.5


class Recall(gymnasium.Env):
    """Shows a sign once, and asks for it 3 to 6 steps later. Guessing scores 0, and recalling 1."""

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(-1, 1, (2,))  # The sign, and the question.
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.answer, self.wait = int(self.np_random.integers(2)), int(self.np_random.integers(3, 7))
        return np.float32([2 * self.answer - 1, 0]), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        is_asked, self.wait = self.wait == 0, self.wait - 1
        reward = (1.0 if action == self.answer else -1.0) if is_asked else 0.0
        return np.float32([0, self.wait == 0]), reward, is_asked, False, {}


class Network(nn.Cell):
    """The policy and the value share one memory."""

    def __init__(self, env: Environment) -> None:
        super().__init__()
        self.flatten = env.observation_space.flatten
        self.memory = nn.GRUCell(env.observation_space.size, WIDTH)
        self.policy, self.value = nn.Dense(WIDTH, env.action_space.num_values), nn.Dense(WIDTH, 1)

    def construct(self, observation: Any, state: Tensor) -> tuple[tuple, Tensor]:
        state = self.memory(self.flatten(observation), state)
        return (self.policy(state), {"value": self.value(state).squeeze(-1), "state": state}), state


class RecurrentPPO(nn.Cell):
    def __init__(self, env: Environment, seed: int) -> None:
        super().__init__(auto_prefix=False)
        self.actor = Actor(Network(env), env.action_space, seed=seed, state=ops.zeros(WIDTH))
        self.rollout = Rollout(env, self.actor, ROLLOUT_STEPS, inference="host")
        self.optimizer = nn.Adam(self.actor.trainable_params(), LEARNING_RATE, eps=1e-5)
        self.gradients = ms.grad(self.loss, None, self.optimizer.parameters)

    def collect(self, observation: Any, state: Tensor) -> tuple[Any, Tensor, tuple]:
        observation, state, steps = self.rollout(observation, state)
        extras, value = steps["extras"], steps["extras"]["value"]
        # A time limit needs the value of what came next, with the memory not yet cleared.
        after = map_nest(merge_time, (steps["info"]["next_observation"], extras["state"]))
        next_value = self.actor.network(*after)[0][1]["value"].reshape(value.shape)
        advantage, target = advantages(steps, value, next_value, GAMMA, TRACE)
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        taken = steps["observation"], steps["done"], extras["choice"], extras["log_prob"]
        return observation, state, (taken, advantage, target)

    def loss(self, first_state: Tensor, minibatch: tuple) -> Tensor:
        (observation, done, choice, old_log_prob), advantage, target = minibatch
        log_prob, entropy, extras = self.actor.score(observation, choice, first_state, done, True)
        ratio = (log_prob - old_log_prob).exp()
        gain = ops.minimum(ratio * advantage, ratio.clip(1 - CLIP, 1 + CLIP) * advantage)
        return (0.5 * (extras["value"] - target).square() - gain - ENTROPY_WEIGHT * entropy).mean()

    def update(self, first_state: Tensor, samples: tuple, instances: Tensor) -> None:
        minibatch = map_nest(lambda x: ops.gather(x, instances, 1), samples)
        gradients = self.gradients(ops.gather(first_state, instances, 0), minibatch)
        self.optimizer(ops.clip_by_global_norm(gradients, MAX_GRAD_NORM))


def merge_time(x: Tensor) -> Tensor:
    return x.reshape((-1,) + x.shape[2:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default=Recall, help="a Gymnasium id; by default, Recall")
    parser.add_argument("--rounds", type=int, default=40, help="rollouts to train on")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--mode", choices=["graph", "pynative"], default="graph")
    args = parser.parse_args()
    ms.set_seed(args.seed)
    rng, compiled = np.random.default_rng(args.seed), jit(enabled=args.mode == "graph")
    with make(args.env, NUM_ENVS, seed=args.seed) as env:
        ppo = RecurrentPPO(env, args.seed)
        collect, update = compiled(ppo.collect), compiled(ppo.update)
        observation, state = env.reset(), ppo.actor.initial_state()
        for _ in trange(args.rounds, unit="round"):
            first_state = state
            observation, state, samples = collect(observation, state)
            for _ in range(EPOCHS):
                for instances in rng.permutation(NUM_ENVS).reshape(MINIBATCHES, -1):
                    update(first_state, samples, instances)
        greedy, zeros = compiled(ppo.actor.greedy), ppo.actor.initial_state()
        returns = evaluate(env, greedy, 200, seed=args.seed + 10_000, state=zeros).returns
    print(f"Mean return over {len(returns)} episodes: {returns.mean():.2f}")


if __name__ == "__main__":
    main()
