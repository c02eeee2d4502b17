"""PPO for any environment, with collection and updates in compiled MindSpore functions."""

import argparse
import gc
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from mindspore import Tensor, communication, nn, ops
from mindspore.common.initializer import Orthogonal
from runs import Run, add_arguments, folder_for, num_ranks
from tqdm import tqdm

from mindspore_envs import (
    Actor,
    Environment,
    ObsNormEnv,
    RewardNormEnv,
    Rollout,
    evaluate,
    make,
    merge_statistics,
)

# Otherwise this thread spins while an update runs, and on few cores starves those that run it.
os.environ.setdefault("MS_DEV_JIT_PIPELINE", "0")
# Compiling makes many objects, and each collection would walk all that was imported.
gc.freeze()

DEVICES = ["CPU", "Ascend", "GPU"]


class Mlp(nn.Cell):
    """Two hidden layers on the vector that `features` makes of an observation."""

    def __init__(
        self,
        name: str,
        features: Callable[[Any], Tensor],
        inputs: int,
        outputs: int,
        gain: float,
        width: int = 64,
    ) -> None:
        super().__init__(auto_prefix=False)

        def dense(width_in: int, width_out: int, gain: float) -> nn.Dense:
            return nn.Dense(width_in, width_out, weight_init=Orthogonal(gain), bias_init="zeros")

        hidden = [dense(inputs, width, 1.4), nn.Tanh(), dense(width, width, 1.4), nn.Tanh()]
        self.layers = nn.SequentialCell([*hidden, dense(width, outputs, gain)])
        self.layers.update_parameters_name(f"{name}.")
        self.features = features

    def construct(self, observation: Any) -> Tensor:
        return self.layers(self.features(observation))


class Agent(nn.Cell):
    """An actor and a critic. Each input is a function of the observation, and its width."""

    def __init__(
        self, env: Environment, seed: int, actor_input: Any, critic_input: Any, width: int = 64
    ) -> None:
        super().__init__(auto_prefix=False)
        network = Mlp("actor", *actor_input, env.action_space.num_values, 0.01, width)
        self.actor = Actor(network, env.action_space, seed=seed)
        self.critic = Mlp("critic", *critic_input, 1, 1.0, width)

    def value(self, observation: Any) -> Tensor:
        return self.critic(observation).squeeze(-1)


class Model(nn.Cell):
    """What a checkpoint holds: the weights, and the statistics of any normalisers."""

    def __init__(self, agent: Agent, env: Environment) -> None:
        super().__init__(auto_prefix=False)
        self.agent, self.env = agent, env


def each(function: Callable[[Tensor], Tensor], nest: Any) -> Any:
    """An observation or a choice may be a dict or a tuple of tensors."""
    if isinstance(nest, dict):
        return {key: each(function, nest[key]) for key in nest}
    if isinstance(nest, tuple):
        return tuple([each(function, part) for part in nest])
    return function(nest)


def rows_of(samples: Any, rows: Tensor) -> Any:
    return each(lambda sample: ops.gather(sample, rows, 0), samples)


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
        keep += ["restarted"] if "restarted" in env.info_space.gymnasium.spaces else []
        self.rollout = Rollout(env, agent.actor, args.rollout_steps, keep, args.inference)
        self.agent = agent
        self.gamma, self.trace, self.reward_scale = args.gamma, args.trace, args.reward_scale
        self.entropy_weight = args.entropy_weight
        self.rounds = math.ceil(args.steps / (args.rollout_steps * env.num_envs))
        updates = self.rounds * args.epochs * args.minibatches
        rates = Tensor(np.linspace(args.learning_rate, 0, updates + 1), ms.float32)
        self.optimizer = nn.AdamWeightDecay(agent.trainable_params(), rates, beta2=0.99)
        self.gradients = ms.grad(self.loss, None, self.optimizer.parameters)
        self.is_parallel = num_ranks() > 1
        if self.is_parallel:
            self.averaged = nn.DistributedGradReducer(self.optimizer.parameters, True, num_ranks())

    def point_of_view(self, trajectory: dict[str, Any]) -> tuple[Tensor, Any]:
        """The reward of whoever acted, and the sign that the next step's value has for them."""
        return trajectory["reward"], 1

    def collect(self, observation: Any) -> tuple[Any, tuple[Any, ...], Tensor, Tensor]:
        observation, trajectory = self.rollout(observation)
        return self.prepared(observation, trajectory)

    def send(self, observation: Any) -> Any:
        self.rollout.send(observation)
        return observation

    def receive(self) -> tuple[Any, tuple[Any, ...], Tensor, Tensor]:
        observation, trajectory = self.rollout.recv()
        return self.prepared(observation, trajectory)

    def prepared(
        self, observation: Any, trajectory: Any
    ) -> tuple[Any, tuple[Any, ...], Tensor, Tensor]:
        agent = self.agent
        info, (reward, side) = trajectory["info"], self.point_of_view(trajectory)
        seen, extras = trajectory["observation"], trajectory["extras"]
        value = agent.value(seen)

        # A time limit ends the trace but not the value: `next_observation` is where the step led.
        flag_shape = reward.shape[:2] + (1,) * (value.ndim - 2)
        goes_on = 1 - info["terminated"].astype(ms.float32).reshape(flag_shape)
        same_episode = 1 - trajectory["done"].astype(ms.float32).reshape(flag_shape)
        future = self.gamma * side * goes_on * agent.value(info["next_observation"])
        # The step that reports a crashed worker ignored its action, and so teaches nothing.
        played = ops.ones_like(value)
        if "restarted" in info:
            played = played - info["restarted"].astype(ms.float32).reshape(flag_shape)
        error = played * (self.reward_scale * reward + future - value)
        advantage = discounted_sums(error, self.gamma * self.trace * side * same_episode)

        target = advantage + value
        count = played.sum().clip(1, None)
        advantage = played * (advantage - advantage.sum() / count)
        advantage = advantage / ((advantage.square().sum() / count).sqrt() + 1e-8)
        samples = (seen, extras["choice"], extras["log_prob"], advantage, target)
        samples = each(lambda sample: sample.reshape((-1,) + sample.shape[2:]), samples)
        return observation, samples, info["episode_return"], info["episode_over"]

    def loss(self, minibatch: tuple[Any, ...]) -> Tensor:
        seen, choice, old_log_p, advantage, target = minibatch
        log_p, entropy = self.agent.actor.score(seen, choice)
        ratio = (log_p - old_log_p).exp()
        gain = ratio * advantage
        # This has the gradient of min(gain, clipped gain), and takes fewer operators.
        weight = ops.stop_gradient(gain * (gain <= ratio.clip(0.8, 1.2) * advantage))
        error = self.agent.value(seen) - target
        loss = 0.5 * error * error - weight * log_p
        return (loss - self.entropy_weight * entropy if self.entropy_weight else loss).mean()

    def update(self, samples: tuple[Any, ...], minibatches: Tensor) -> Tensor:
        """One call for all of a round's updates, since a call costs half as much as an update."""
        at = Tensor(0)
        # A `for` would be unrolled, and take long to compile.
        while at < minibatches.shape[0]:
            gradients = self.gradients(rows_of(samples, ops.gather(minibatches, at, 0)))
            self.optimizer(self.averaged(gradients) if self.is_parallel else gradients)
            at = at + 1
        return at


class Waiting:
    """With --overlap, the samples that the next round learns from. They are saved with the run."""

    def __init__(self, env: Environment) -> None:
        self.samples: Any = None
        self.form = env.observation_space.boundary[0], env.action_space.boundary[0], 0, 0, 0

    def get_state(self) -> dict[str, np.ndarray]:
        tensors: list[Tensor] = []
        each(tensors.append, self.samples)
        return {str(at): tensor.asnumpy() for at, tensor in enumerate(tensors)}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        arrays = (state[str(at)] for at in range(len(state)))
        self.samples = each(lambda _: Tensor(next(arrays)), self.form)


def train(
    ppo: PPO,
    args: argparse.Namespace,
    measure: Callable[[np.ndarray], Any] = np.mean,
    saved_as: Path | None = None,
) -> list[tuple[int, float]]:
    """Returns the learning curve: steps taken, and `measure` of the returns of ended episodes."""
    env, waiting = ppo.rollout.env, Waiting(ppo.rollout.env)
    run = Run(
        saved_as, args, ppo.rounds, ppo, env, **({"waiting": waiting} if args.overlap else {})
    )
    collect, update = in_mode(ppo.collect, args), in_mode(ppo.update, args)
    send, receive = in_mode(ppo.send, args), in_mode(ppo.receive, args)
    steps_a_round = args.rollout_steps * env.num_envs

    def learn(samples: Any, number: int) -> None:
        shuffler = np.random.default_rng([args.seed, number])
        spare = steps_a_round % args.minibatches
        orders = [shuffler.permutation(steps_a_round)[spare:] for _ in range(args.epochs)]
        minibatches = np.int32(orders).reshape(args.epochs * args.minibatches, -1)
        # Without `mutable`, a dict or tuple argument is a constant, and compiles anew.
        update(ms.mutable(samples), Tensor(minibatches))

    for number in with_progress(run, steps_a_round):
        if args.overlap:
            send(ms.mutable(run.observation))
            if number:
                learn(waiting.samples, number - 1)
            run.observation, waiting.samples, returns, over = receive()
        else:
            run.observation, samples, returns, over = collect(ms.mutable(run.observation))
            learn(samples, number)
        if ppo.is_parallel:
            merge_statistics(env)
        if (ended := returns.asnumpy()[over.asnumpy()]).size:
            run.curve.append(((number + 1) * steps_a_round, float(measure(ended))))
    if args.overlap:
        learn(waiting.samples, ppo.rounds - 1)
    return run.curve


def with_progress(run: Run, steps_a_round: int) -> Iterator[int]:
    total, done = run.rounds * steps_a_round, run.finished * steps_a_round
    with tqdm(total=total, initial=done, unit="step", unit_scale=True) as progress:
        for number in run:
            yield number
            if run.curve:
                progress.set_postfix({"score": f"{run.curve[-1][1]:.2f}"}, refresh=False)
            progress.update(steps_a_round)


def prepare(args: argparse.Namespace) -> None:
    if args.device:
        ms.set_device(args.device)
    ms.set_seed(args.seed)


def in_mode(function: Callable[..., Any], args: argparse.Namespace) -> Callable[..., Any]:
    return ms.jit(function) if args.mode == "graph" else function


def save(
    model: nn.Cell,
    curve: list[tuple[int, float]],
    title: str,
    folder: Path,
    label: str = "mean episode return",
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    ms.save_checkpoint(model, str(folder / "agent.ckpt"))
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(*np.reshape(curve, (-1, 2)).T)
    axes.set(title=title, xlabel="environment steps", ylabel=label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    figure.savefig(folder / "curve.png", dpi=120)
    print(f"Saved {folder / 'agent.ckpt'} and {folder / 'curve.png'}")


def load(model: Model, path: str) -> None:
    """MindSpore only warns of a name that it misses, and would leave those weights untrained."""
    stream = model.agent.actor.stream
    # Greedy play draws no noise, so a checkpoint need not hold the stream.
    saved = {stream.name: stream} | ms.load_checkpoint(path)
    names = {parameter.name for parameter in model.get_parameters()}
    if names != saved.keys():
        raise SystemExit(
            f"{path} does not fit. Missing: {sorted(names - saved.keys())}. Left over: "
            f"{sorted(saved.keys() - names)}. Pass the --env and --normalize it was trained with."
        )
    ms.load_param_into_net(model, saved)


def report(
    env: Environment,
    policy: Callable[..., Any],
    args: argparse.Namespace,
    who: str,
    digits: int = 1,
) -> None:
    with env:
        scores = evaluate(env, policy, args.episodes, args.seed + 10_000, max_steps=30_000).returns
    mean, spread = (f"{value:.{digits}f}" for value in (scores.mean(), scores.std()))
    print(f"{who} over {len(scores)} episodes: {mean} +/- {spread}")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--mode", choices=["graph", "pynative"], default="graph", help="compiled, or eager")
    add("--inference", choices=["host", "graph"], default="host", help="where the policy runs")
    add("--overlap", action="store_true", help="collect the next rollout during each update")
    add("--device", choices=DEVICES, help="for the networks; by default MindSpore's choice")
    add("--backend", help="where the instances run; serial for a Python environment")
    add("--seed", type=int, default=0, help="for the environments, the weights and the sampling")
    add("--steps", type=int, default=250_000, help="environment steps to train for")
    add("--num-envs", type=int, default=32, help="instances in the batch")
    add("--rollout-steps", type=int, default=64, help="steps an instance between updates")
    add("--epochs", type=positive, default=10, help="passes over each rollout")
    add("--minibatches", type=positive, default=4, help="updates a pass")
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
    add_arguments(parser)
    args = parser.parse_args()
    prepare(args)
    if "MS_ROLE" in os.environ:  # msrun started this process.
        communication.init()

    can_resume = args.backend != "envpool" and not args.load
    env = make(args.env, args.num_envs, backend=args.backend, seed=args.seed, resumable=can_resume)
    test_env = make(args.env, args.num_envs, backend=args.backend)
    if args.normalize:
        observed = ObsNormEnv(env)
        env, test_env = RewardNormEnv(observed, args.gamma), ObsNormEnv(test_env, share=observed)
    whole = env.observation_space.flatten, env.observation_space.size
    agent = Agent(env, args.seed, whole, whole)
    model = Model(agent, env)
    with env:
        if args.load:
            load(model, args.load)
        else:
            path = folder_for(args) / "run.npz" if can_resume or args.resume else None
            curve = train(PPO(env, agent, args), args, saved_as=path)
            save(model, curve, f"PPO on {args.env}", folder_for(args))
    report(test_env, in_mode(agent.actor.greedy, args), args, "Mean return")
    print(f"Finished in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
