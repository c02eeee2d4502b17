"""PPO for any environment, with collection and updates compiled into MindSpore graphs."""

import argparse
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from matplotlib.figure import Figure
from mindspore import Tensor, nn, ops
from mindspore.common.initializer import Orthogonal
from tqdm import tqdm

from mindspore_envs import Environment, ObsNormEnv, RewardNormEnv, Rollout, Space, evaluate, make

# Otherwise this thread spins while an update runs, and on few cores starves those that run it.
os.environ.setdefault("MS_DEV_JIT_PIPELINE", "0")


def mlp(inputs: int, outputs: int, last_gain: float) -> nn.Cell:
    def dense(width_in: int, width_out: int, gain: float) -> nn.Dense:
        return nn.Dense(width_in, width_out, weight_init=Orthogonal(gain), bias_init="zeros")

    hidden = [dense(inputs, 64, 1.4), nn.Tanh(), dense(64, 64, 1.4), nn.Tanh()]
    return nn.SequentialCell([*hidden, dense(64, outputs, last_gain)])


class Categorical(nn.Cell):
    """Turns the actor's output into a choice among the values of a Discrete space."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.first = int(space.boundary[0])
        self.count = space.num_values

    def sample(self, logits: Tensor) -> Tensor:
        chances = ops.softmax(logits.reshape(-1, self.count))
        return ops.multinomial(chances, 1).reshape(logits.shape[:-1])

    def best(self, logits: Tensor) -> Tensor:
        return logits.argmax(-1)

    def action(self, choice: Tensor) -> Tensor:
        return choice + self.first if self.first else choice

    def score(self, logits: Tensor, choice: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of the choice, and the entropy."""
        log_p = ops.log_softmax(logits, -1)
        return (log_p * ops.one_hot(choice, self.count)).sum(-1), -(log_p * log_p.exp()).sum(-1)


class Gaussian(nn.Cell):
    """The same for a Box. Choices are made around [-1, 1], and then scaled to the bounds."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.space = space
        self.is_bounded = bool(np.isfinite(space.boundary).all())
        self.log_std = ms.Parameter(ops.full((space.num_values,), -0.5, dtype=ms.float32))

    def sample(self, mean: Tensor) -> Tensor:
        return mean + self.log_std.exp() * ops.standard_normal(mean.shape)

    def best(self, mean: Tensor) -> Tensor:
        return mean

    def action(self, choice: Tensor) -> Tensor:
        action = choice.reshape(self.space.shape)
        return self.space.clip(self.space.scale(action) if self.is_bounded else action)

    def score(self, mean: Tensor, choice: Tensor) -> tuple[Tensor, Tensor]:
        """Both without their constant terms, which PPO does not need."""
        deviation = (choice - mean) / self.log_std.exp()
        return (-0.5 * deviation * deviation - self.log_std).sum(-1), self.log_std.sum()


class Agent(nn.Cell):
    """An actor and a critic, sized from the spaces."""

    def __init__(self, env: Environment) -> None:
        super().__init__()
        space = env.action_space
        if not isinstance(space.np_dtype, np.dtype) or (space.is_discrete and space.feature_shape):
            raise SystemExit(f"This example needs a Discrete or Box action, got {space.gymnasium}.")
        self.observation_space = env.observation_space
        actor_width, critic_width = self.input_widths()
        self.actor = mlp(actor_width, space.num_values, 0.01)
        self.critic = mlp(critic_width, 1, 1.0)
        self.head = Categorical(space) if space.is_discrete else Gaussian(space)

    def input_widths(self) -> tuple[int, int]:
        return self.observation_space.size, self.observation_space.size

    def actor_input(self, observation: Any) -> Tensor:
        return self.observation_space.flatten(observation)

    def critic_input(self, observation: Any) -> Tensor:
        return self.actor_input(observation)

    def value(self, critic_input: Tensor) -> Tensor:
        return self.critic(critic_input).squeeze(-1)

    def construct(self, observation: Any) -> tuple[Tensor, dict[str, Tensor]]:
        choice = self.head.sample(self.actor(self.actor_input(observation)))
        return self.head.action(choice), {"choice": choice}

    def greedy(self, observation: Any) -> Tensor:
        return self.head.action(self.head.best(self.actor(self.actor_input(observation))))


class Model(nn.Cell):
    """What a checkpoint holds: the weights, and the statistics of any normalisers."""

    def __init__(self, agent: Agent, env: Environment) -> None:
        super().__init__(auto_prefix=False)
        self.agent, self.env = agent, env


def discounted_sums(terms: Tensor, decay: Tensor) -> Tensor:
    """`sums[t] = terms[t] + decay[t] * sums[t + 1]`, doubling the span covered at each pass."""
    span = 1
    while span < terms.shape[0]:
        terms = terms + decay * ops.cat([terms[span:], ops.zeros_like(terms[:span])])
        decay = decay * ops.cat([decay[span:], ops.zeros_like(decay[:span])])
        span = span * 2
    return terms


class PPO(nn.Cell):
    """The two steps of the algorithm, `collect` and `update`, as functions of tensors."""

    def __init__(self, env: Environment, agent: Agent, args: argparse.Namespace) -> None:
        super().__init__(auto_prefix=False)
        keep = ["next_observation", "terminated", "episode_return", "episode_over"]
        self.rollout = Rollout(env, agent, args.rollout_steps, keep)
        self.agent = agent
        self.gamma, self.trace, self.reward_scale = args.gamma, args.trace, args.reward_scale
        self.entropy_weight = args.entropy_weight
        self.rounds = math.ceil(args.steps / (args.rollout_steps * env.num_envs))
        updates = self.rounds * args.epochs * args.minibatches
        rates = Tensor(np.linspace(args.learning_rate, 0, updates + 1), ms.float32)
        self.optimizer = nn.AdamWeightDecay(agent.trainable_params(), rates, beta2=0.99)
        self.gradients = ms.grad(self.loss, None, self.optimizer.parameters)

    def collect(self, observation: Any) -> tuple[Any, tuple[Tensor, ...], Tensor, Tensor]:
        observation, trajectory = self.rollout(observation)
        agent = self.agent
        info, reward = trajectory["info"], trajectory["reward"]
        actor_input = agent.actor_input(trajectory["observation"])
        critic_input = agent.critic_input(trajectory["observation"])
        choice = trajectory["extras"]["choice"]
        value = agent.value(critic_input)

        # A time limit ends the trace but not the value: `next_observation` is where the step led.
        flag_shape = reward.shape[:2] + (1,) * (value.ndim - 2)
        goes_on = 1 - info["terminated"].astype(ms.float32).reshape(flag_shape)
        same_episode = 1 - trajectory["done"].astype(ms.float32).reshape(flag_shape)
        future = self.gamma * goes_on * agent.value(agent.critic_input(info["next_observation"]))
        error = self.reward_scale * reward + future - value
        advantage = discounted_sums(error, self.gamma * self.trace * same_episode)

        log_p = agent.head.score(agent.actor(actor_input), choice)[0]
        target = advantage + value
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        samples = [actor_input, critic_input, choice, log_p, advantage, target]
        samples = [sample.reshape((-1,) + sample.shape[value.ndim :]) for sample in samples]
        return observation, tuple(samples), info["episode_return"], info["episode_over"]

    def loss(self, *minibatch: Tensor) -> Tensor:
        actor_input, critic_input, choice, old_log_p, advantage, target = minibatch
        log_p, entropy = self.agent.head.score(self.agent.actor(actor_input), choice)
        ratio = (log_p - old_log_p).exp()
        gain = ops.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage).mean()
        value_error = (self.agent.value(critic_input) - target).square().mean()
        return 0.5 * value_error - gain - self.entropy_weight * entropy.mean()

    def update(self, samples: tuple[Tensor, ...], rows: Tensor) -> Any:
        return self.optimizer(self.gradients(*[ops.gather(sample, rows, 0) for sample in samples]))


def train(env: Environment, agent: Agent, args: argparse.Namespace) -> list[tuple[int, float]]:
    """Returns the learning curve: steps taken, and the mean return of the episodes that ended."""
    ppo = PPO(env, agent, args)
    collect, update = in_mode(ppo.collect, args), in_mode(ppo.update, args)
    shuffler = np.random.default_rng(args.seed)
    steps_a_round = args.rollout_steps * env.num_envs
    curve = []
    observation = env.reset()
    with tqdm(total=ppo.rounds * steps_a_round, unit="step", unit_scale=True) as progress:
        for finished in range(1, ppo.rounds + 1):
            # Without `mutable`, a dict or tuple argument is a constant, and compiles anew.
            observation, samples, returns, over = collect(ms.mutable(observation))
            samples, count = ms.mutable(samples), len(samples[0])
            for _ in range(args.epochs):
                order = shuffler.permutation(count)[: count - count % args.minibatches]
                for rows in order.reshape(args.minibatches, -1):
                    update(samples, Tensor(rows))
            ended = returns.asnumpy()[over.asnumpy()]
            if ended.size:
                curve.append((finished * steps_a_round, float(ended.mean())))
                progress.set_postfix({"return": f"{ended.mean():.1f}"}, refresh=False)
            progress.update(steps_a_round)
    return curve


def in_mode(function: Callable[..., Any], args: argparse.Namespace) -> Callable[..., Any]:
    return ms.jit(function) if args.mode == "graph" else function


def save(model: nn.Cell, curve: list[tuple[int, float]], name: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    ms.save_checkpoint(model, str(folder / "agent.ckpt"))
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(*np.reshape(curve, (-1, 2)).T)
    axes.set(title=f"PPO on {name}", xlabel="environment steps", ylabel="mean episode return")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.grid(alpha=0.3)
    figure.savefig(folder / "curve.png", dpi=120)
    print(f"Saved {folder / 'agent.ckpt'} and {folder / 'curve.png'}")


def report(
    env: Environment, policy: Callable[..., Any], args: argparse.Namespace, who: str
) -> None:
    with env:
        scores = evaluate(env, policy, args.episodes, args.seed + 10_000, max_steps=30_000).returns
    print(f"{who} over {len(scores)} episodes: {scores.mean():.1f} +/- {scores.std():.1f}")


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--mode", choices=["graph", "pynative"], default="graph", help="compiled, or eager")
    add("--backend", help="where the instances run; serial for a Python environment")
    add("--seed", type=int, default=0, help="for the environments, the weights and the sampling")
    add("--steps", type=int, default=250_000, help="environment steps to train for")
    add("--num-envs", type=int, default=32, help="instances in the batch")
    add("--rollout-steps", type=int, default=64, help="steps an instance between updates")
    add("--epochs", type=int, default=10, help="passes over each rollout")
    add("--minibatches", type=int, default=4, help="updates a pass")
    add("--learning-rate", type=float, default=2e-3, help="at the start; it falls to zero")
    add("--gamma", type=float, default=0.98, help="the discount")
    add("--trace", type=float, default=0.9, help="the lambda of the advantage estimate")
    add("--reward-scale", type=float, default=0.1, help="keeps the critic's targets small")
    add("--entropy-weight", type=float, default=0.0, help="the bonus for staying random")
    add("--episodes", type=int, default=100, help="episodes in the final evaluation")
    add("--out", type=Path, default=Path("runs"), help="the folder for checkpoints and curves")
    return parser


def main() -> None:
    started = time.monotonic()
    parser = argument_parser(__doc__)
    parser.add_argument("--env", default="CartPole-v1", help="a Gymnasium id, or module:Id")
    parser.add_argument("--normalize", action="store_true", help="observations and rewards")
    parser.add_argument("--load", help="evaluate this checkpoint instead of training")
    args = parser.parse_args()
    ms.set_seed(args.seed)

    env = make(args.env, args.num_envs, backend=args.backend, seed=args.seed)
    test_env = make(args.env, args.num_envs, backend=args.backend)
    if args.normalize:
        observed = ObsNormEnv(env)
        env, test_env = RewardNormEnv(observed, args.gamma), ObsNormEnv(test_env, share=observed)
    agent = Agent(env)
    model = Model(agent, env)
    with env:
        if args.load:
            ms.load_param_into_net(model, ms.load_checkpoint(args.load))
        else:
            curve = train(env, agent, args)
            save(model, curve, args.env, args.out / args.env.replace("/", "-").replace(":", "-"))
    report(test_env, in_mode(agent.greedy, args), args, "Mean return")
    print(f"Finished in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
