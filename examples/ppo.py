"""Proximal policy optimisation (Schulman et al., 2017) for any environment, in one file."""

import argparse
import gc
import logging
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from matplotlib.figure import Figure
from mindspore import Tensor, nn, ops
from mindspore.common.initializer import Orthogonal
from tqdm import trange

import mindspore_envs as envs
from mindspore_envs import Environment, advantages, jit, map_nest

gc.freeze()  # Compiling makes many objects, and each collection would walk all that was imported.
# nn.Adam warns that an operator for sparse gradients is deprecated, though it never runs that one.
logging.getLogger(f"ME.mindspore.log.{os.getpid()}").addFilter(lambda x: "SparseAdam" not in x.msg)


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    shows_defaults = argparse.ArgumentDefaultsHelpFormatter
    parser = argparse.ArgumentParser(description=description, formatter_class=shows_defaults)
    add = parser.add_argument
    add("--backend", help="where the instances run; serial for a Python environment")
    add("--mode", choices=["graph", "pynative"], default="graph", help="compiled, or eager")
    add("--inference", choices=["host", "graph"], default="host", help="where the policy runs")
    add("--device", choices=["CPU", "Ascend", "GPU"], help="by default MindSpore's choice")
    add("--seed", type=int, default=0, help="for the environments, the weights and the sampling")
    add("--steps", type=int, default=250_000, help="environment steps to train for")
    add("--num-envs", type=int, default=32, help="instances in the batch")
    add("--rollout-steps", type=int, default=64, help="steps of each instance in a round")
    add("--epochs", type=int, default=10, help="passes over each rollout")
    add("--minibatches", type=int, default=4, help="updates in a pass")
    add("--learning-rate", type=float, default=2e-3, help="at the start; it falls to zero")
    add("--gamma", type=float, default=0.98, help="the discount")
    add("--trace", type=float, default=0.9, help="the lambda of the advantage estimate")
    add("--clip", type=float, default=0.2, help="how far the ratio of probabilities may leave 1")
    add("--entropy-weight", type=float, default=0.0, help="the bonus for staying random")
    add("--max-grad-norm", type=float, default=0.5, help="a longer gradient is scaled down to it")
    add("--reward-scale", type=float, default=0.1, help="keeps the critic's targets small")
    add("--episodes", type=int, default=100, help="episodes in the final evaluation")
    add("--out", type=Path, default=Path("runs"), help="the folder for checkpoints and curves")
    return parser


class Mlp(nn.Cell):
    """Two hidden layers. `view` is a function from an observation to a vector, and its length."""

    def __init__(self, name: str, view: tuple, width: int, outputs: int, gain: float) -> None:
        super().__init__(auto_prefix=False)
        self.features, inputs = view
        shapes = [(inputs, width, 2**0.5), (width, width, 2**0.5), (width, outputs, gain)]
        first, second, last = (nn.Dense(i, o, Orthogonal(g), "zeros") for i, o, g in shapes)
        self.layers = nn.SequentialCell(first, nn.Tanh(), second, nn.Tanh(), last)
        self.layers.update_parameters_name(f"{name}.")

    def construct(self, observation: Any) -> Tensor:
        return self.layers(self.features(observation))


class Agent(nn.Cell):
    """An actor and a critic. Each sees the whole observation, unless you give it a view."""

    def __init__(
        self, env: Environment, seed: int, actor: tuple = (), critic: tuple = (), width: int = 64
    ) -> None:
        super().__init__(auto_prefix=False)
        whole = env.observation_space.flatten, env.observation_space.size
        network = Mlp("actor", actor or whole, width, env.action_space.num_values, gain=0.01)
        self.actor = envs.Actor(network, env.action_space, seed=seed)
        self.critic = Mlp("critic", critic or whole, width, 1, gain=1.0)

    def value(self, observation: Any) -> Tensor:
        return self.critic(observation).squeeze(-1)


class PPO(nn.Cell):
    """The two halves of a round, `collect` and `update`. Each is compiled as a whole."""

    def __init__(self, env: Environment, agent: Agent, args: argparse.Namespace) -> None:
        super().__init__(auto_prefix=False)
        self.round_size = args.rollout_steps * env.num_envs
        if args.epochs < 1 or not 1 <= args.minibatches <= self.round_size:
            raise SystemExit(f"--epochs must be at least 1, --minibatches 1 to {self.round_size}.")
        self.rounds = math.ceil(args.steps / self.round_size)
        self.gamma, self.trace, self.reward_scale = args.gamma, args.trace, args.reward_scale
        self.clip, self.max_norm = args.clip, args.max_grad_norm
        self.entropy_weight = args.entropy_weight
        self.env, self.agent = env, agent
        self.rollout = envs.Rollout(env, agent.actor, args.rollout_steps, None, args.inference)
        self.optimizer = nn.Adam(agent.trainable_params(), args.learning_rate, eps=1e-5)
        self.gradients = ms.grad(self.loss, None, self.optimizer.parameters)

    def collect(self, observation: Any) -> tuple[Any, tuple, Tensor, Tensor]:
        observation, steps = self.rollout(observation)
        info = steps["info"]
        return observation, self.samples(steps), info["episode_return"], info["episode_over"]

    def samples(self, steps: dict[str, Any]) -> tuple:
        """The arguments of `loss`, with a row for each step of each instance."""
        value = self.agent.value(steps["observation"]) / self.reward_scale
        next_value = self.agent.value(steps["info"]["next_observation"]) / self.reward_scale
        advantage, target = advantages(steps, value, next_value, self.gamma, self.trace)
        # An advantage of 0 marks a step that teaches nothing, such as one lost to a crash.
        counts = (advantage != 0).astype(ms.float32)
        count = counts.sum().clip(1, None)
        advantage = counts * (advantage - advantage.sum() / count)
        advantage = advantage / ((advantage.square().sum() / count).sqrt() + 1e-8)
        choice, log_prob = steps["extras"]["choice"], steps["extras"]["log_prob"]
        samples = steps["observation"], choice, log_prob, advantage, self.reward_scale * target
        return map_nest(lambda x: x.reshape((-1,) + x.shape[2:]), samples)

    def loss(self, minibatch: tuple) -> Tensor:
        observation, choice, old_log_prob, advantage, target = minibatch
        log_prob, entropy = self.agent.actor.score(observation, choice)
        ratio = (log_prob - old_log_prob).exp()
        # The clipped objective is the lesser of ratio * advantage and this ceiling.
        ceiling = advantage + self.clip * advantage.abs()
        gain = ceiling - ops.relu(ceiling - ratio * advantage)  # `minimum` has a slow gradient.
        loss = 0.5 * (self.agent.value(observation) - target).square() - gain
        return (loss - self.entropy_weight * entropy if self.entropy_weight else loss).mean()

    def descend(self, gradients: tuple) -> None:
        # This is ops.clip_by_global_norm in fewer operators. L2Loss is half the sum of squares.
        norm = (2 * ops.addn([ops.L2Loss()(gradient) for gradient in gradients])).sqrt()
        scale = (self.max_norm / norm).clip(None, 1)
        self.optimizer(tuple([gradient * scale for gradient in gradients]))

    def update(self, samples: tuple, minibatches: Tensor, learning_rate: Tensor) -> Tensor:
        ops.assign(self.optimizer.learning_rate, learning_rate)
        index = Tensor(0, ms.int32)
        while index < minibatches.shape[0]:  # A `for` would be unrolled, and take long to compile.
            self.descend(self.gradients(rows_of(samples, ops.gather(minibatches, index, 0))))
            index = index + 1
        return index


def rows_of(samples: tuple, rows: Tensor) -> tuple:
    return map_nest(lambda x: ops.gather(x, rows, 0), samples)


def schedule(ppo: PPO, args: argparse.Namespace, number: int) -> tuple[np.ndarray, float]:
    """The rows of each minibatch of a round, and its learning rate."""
    rng, spare = np.random.default_rng([args.seed, number]), ppo.round_size % args.minibatches
    orders = np.int32([rng.permutation(ppo.round_size)[spare:] for _ in range(args.epochs)])
    rate = args.learning_rate * (1 - number / ppo.rounds)
    return orders.reshape(args.epochs * args.minibatches, -1), rate


def train(
    ppo: PPO, args: argparse.Namespace, measure: Callable = np.mean, path: Path | None = None
) -> list:
    """Gives the learning curve: steps taken, and `measure` of the returns of ended episodes."""
    collect, update = in_mode(ppo.collect, args), in_mode(ppo.update, args)
    resumes = path and args.resume and path.exists()
    first, curve, observation = load_run(path, ppo) if resumes else (0, [], ppo.env.reset())
    saved_at = time.monotonic()
    for number in (bar := trange(first, ppo.rounds, initial=first, total=ppo.rounds, unit="round")):
        observation, samples, returns, over = collect(observation)
        update(samples, *schedule(ppo, args, number))
        if (ended := returns.asnumpy()[over.asnumpy()]).size:
            curve.append(((number + 1) * ppo.round_size, float(measure(ended))))
            bar.set_postfix(steps=str(curve[-1][0]), score=curve[-1][1], refresh=False)
        if path and time.monotonic() - saved_at >= args.save_every:
            save_run(path, ppo, number + 1, curve)
            saved_at = time.monotonic()
    return curve


def save_run(path: Path, ppo: PPO, finished: int, curve: list, **more: np.ndarray) -> None:
    try:
        arrays = {f"env/{key}": array for key, array in ppo.env.get_state().items()}
    except ValueError as error:
        print(f"\nThe run goes on, but cannot be saved now. {error}")
        return
    arrays |= {f"weights/{each.name}": each.asnumpy() for each in ppo.get_parameters()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.with_suffix(".part"), "wb") as file:
        np.savez(file, progress=[finished, ppo.rounds], curve=curve, **arrays, **more)
        file.flush()
        os.fsync(file.fileno())
    path.with_suffix(".part").replace(path)  # So a kill during a save leaves the last one whole.


def load_run(path: Path, ppo: PPO) -> tuple[int, list, Any]:
    """Gives the number of finished rounds, the curve so far, and the observation."""
    try:
        with np.load(path) as file:
            (finished, rounds), curve = file["progress"].tolist(), file["curve"].tolist()
            weights, state = (
                {key.removeprefix(part): file[key] for key in file if key.startswith(part)}
                for part in ("weights/", "env/")
            )
    except Exception as error:  # Damage shows as any of a dozen errors.
        raise SystemExit(f"{path} is damaged ({error}). Start without --resume.") from None
    weights = optional_in(ppo) | weights
    shapes = {each.name: each.shape for each in ppo.get_parameters()}
    if rounds != ppo.rounds or shapes != {name: each.shape for name, each in weights.items()}:
        raise SystemExit(f"{path} is of another run. Pass its flags, or see upgrade_run.py.")
    for parameter in ppo.get_parameters():
        parameter.set_data(Tensor(weights[parameter.name]))
    print(f"Resumed after round {finished} of {rounds}")
    return finished, curve, ppo.env.set_state(state)


def save(model: nn.Cell, curve: list, title: str, folder: Path, label: str = "mean return") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    ms.save_checkpoint(model, str(folder / "agent.ckpt"))
    axes = Figure(figsize=(6.4, 3.6), layout="constrained").subplots()
    axes.plot(*np.reshape(curve, (-1, 2)).T)
    axes.set(title=title, xlabel="environment steps", ylabel=label)
    axes.figure.savefig(folder / "curve.png", dpi=120)
    print(f"Saved {folder / 'agent.ckpt'} and {folder / 'curve.png'}")


def optional_in(model: nn.Cell) -> dict:
    """The Parameters of normalisers that a save from before version 0.3 lacks."""
    return {x.name: x for x in model.get_parameters() if x.name.endswith((".missed", ".settings"))}


def load(model: Agent, path: str) -> None:
    """MindSpore only warns of a name that it misses, and would leave those weights untrained."""
    saved = {"stream": model.actor.stream} | ms.load_checkpoint(path)  # Greedy play draws no noise.
    saved = optional_in(model) | saved
    if odd := sorted(saved.keys() ^ {each.name for each in model.get_parameters()}):
        raise SystemExit(f"{path} does not fit, in {odd}. Pass its --env and --normalize.")
    ms.load_param_into_net(model, saved)


def report(
    env: Environment, policy: Callable, args: argparse.Namespace, who: str, video: str | None = None
) -> None:
    seed = args.seed + 10_000
    with env:
        scores = envs.evaluate(env, policy, args.episodes, seed, None, 30_000, video=video).returns
    print(f"{who} over {len(scores)} episodes: {scores.mean():.2f} +/- {scores.std():.2f}")


def in_mode(function: Callable, args: argparse.Namespace) -> Callable:
    return jit(function, enabled=args.mode == "graph")


def prepare(args: argparse.Namespace) -> None:
    if args.device:
        ms.set_device(args.device)
    ms.set_seed(args.seed)


def parse(parser: argparse.ArgumentParser, **defaults: Any) -> argparse.Namespace:
    """The flags of `run`. As a default, `env` may also be a class."""
    add = parser.add_argument
    add("--env", default="CartPole-v1", help="a Gymnasium id, or your_module:YourEnv")
    add("--normalize", action="store_true", help="observations and rewards")
    add("--save-every", type=float, default=30, help="seconds between saves of the whole run")
    add("--resume", action="store_true", help="go on from the last save, if any")
    add("--load", help="evaluate this checkpoint instead of training")
    add("--export", help="write the greedy policy to this .onnx or .mindir file")
    add("--video", help="film the final evaluation's first instance into this .mp4 or .gif file")
    add("--max-restarts", type=int, default=0, help="episodes that may be lost to a crash")
    parser.set_defaults(**defaults)
    args = parser.parse_args()
    sys.path.append(os.getcwd())  # So that `--env module:Class` finds a file in this folder.
    prepare(args)
    return args


def run(args: argparse.Namespace, algorithm: type = PPO, train: Callable = train) -> None:
    started, name = time.monotonic(), getattr(args.env, "__name__", args.env)
    folder = args.out / name.replace("/", "-").replace(":", "-")
    saves = args.backend != "envpool" and not args.load
    batch = {"num_envs": args.num_envs, "backend": args.backend, "max_restarts": args.max_restarts}
    env = envs.make(args.env, **batch, seed=args.seed, resumable=saves)
    drawn = {"render_mode": "rgb_array"} if args.video else None
    test_env = envs.make(args.env, **batch, env_kwargs=drawn)
    if args.normalize:
        env = envs.ObsNormEnv(env)
        env, test_env = envs.RewardNormEnv(env, args.gamma), envs.ObsNormEnv(test_env, share=env)
    agent = Agent(env, args.seed)
    agent.env = env  # So that the agent's checkpoint holds the normalisers' statistics.
    with env:
        if args.load:
            load(agent, args.load)
        else:
            path = folder / "run.npz" if saves or args.resume else None
            save(agent, train(algorithm(env, agent, args), args, path=path), name, folder)
        if args.export:
            agent.actor.export(args.export, env)
    report(test_env, in_mode(agent.actor.greedy, args), args, "Mean return", args.video)
    print(f"Finished in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    run(parse(argument_parser(__doc__)))
