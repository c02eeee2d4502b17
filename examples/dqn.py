"""Double DQN (van Hasselt et al., 2016) with n-step returns, in one file."""

import argparse
import gc
import logging
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from matplotlib.figure import Figure
from mindspore import Tensor, nn, ops
from tqdm import trange

import mindspore_envs as envs
from mindspore_envs import Environment, Space, heads, jit, map_nest

gc.freeze()  # Compiling makes many objects, and each collection would walk all that was imported.
# nn.Adam warns that an operator for sparse gradients is deprecated, though it never runs that one.
logging.getLogger(f"ME.mindspore.log.{os.getpid()}").addFilter(lambda x: "SparseAdam" not in x.msg)


def parse(argv: list[str] | None = None) -> argparse.Namespace:
    shows_defaults = argparse.ArgumentDefaultsHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=shows_defaults)
    add = parser.add_argument
    add("--env", default="CartPole-v1", help="a Gymnasium id, or module:Id")
    add("--backend", help="where the instances run; serial for a Python environment")
    add("--mode", choices=["graph", "pynative"], default="graph", help="compiled, or eager")
    add("--inference", choices=["host", "graph"], default="host", help="where the policy runs")
    add("--device", choices=["CPU", "Ascend", "GPU"], help="by default MindSpore's choice")
    add("--seed", type=int, default=0, help="for the environments, the weights and the sampling")
    add("--steps", type=int, default=160_000, help="environment steps to train for")
    add("--num-envs", type=int, default=32, help="instances in the batch")
    add("--rollout-steps", type=int, default=16, help="steps, and then updates, in a round")
    add("--capacity", type=int, default=200_000, help="transitions in the replay buffer")
    add("--batch-size", type=int, default=128, help="transitions in an update")
    add("--width", type=int, default=128, help="of each hidden layer")
    add("--gamma", type=float, default=0.99, help="the discount")
    add("--n-step", type=int, default=8, help="rewards that a target sums")
    add("--learning-rate", type=float, default=4e-3, help="at the start; it falls to zero")
    add("--exploration", type=float, default=0.2, help="of the run, for epsilon to fall by 1")
    add("--last-epsilon", type=float, default=0.05, help="where epsilon stops falling")
    add("--target-every", type=int, default=4, help="rounds between copies to the target network")
    add("--episodes", type=int, default=100, help="episodes in the final evaluation")
    add("--out", type=Path, default=Path("runs"), help="the folder for checkpoints and curves")
    add("--save-every", type=float, default=30, help="seconds between saves of the whole run")
    add("--resume", action="store_true", help="go on from the last save, if any")
    return parser.parse_args(argv)


class Mlp(nn.Cell):
    def __init__(self, name: str, space: Space, width: int, outputs: int) -> None:
        super().__init__(auto_prefix=False)
        hidden = nn.Dense(space.size, width), nn.ReLU(), nn.Dense(width, width), nn.ReLU()
        self.space, self.layers = space, nn.SequentialCell(*hidden, nn.Dense(width, outputs))
        self.layers.update_parameters_name(f"{name}.")

    def construct(self, observation: Any) -> Tensor:
        return self.layers(self.space.flatten(observation))


class DQN(nn.Cell):
    def __init__(self, env: Environment, args: argparse.Namespace) -> None:
        super().__init__(auto_prefix=False)
        self.env, self.updates, self.batch_size = env, args.rollout_steps, args.batch_size
        sizes = env.observation_space, args.width, env.action_space.num_values
        self.values, self.target = Mlp("values", *sizes), Mlp("target", *sizes)
        self.actor = envs.Actor(self.values, env.action_space, heads.EpsilonGreedy(1.0), args.seed)
        self.rollout = envs.Rollout(env, self.actor, args.rollout_steps, inference=args.inference)
        self.buffer = envs.ReplayBuffer(env, args.capacity, args.n_step, args.gamma, seed=args.seed)
        self.optimizer = nn.Adam(self.values.trainable_params(), args.learning_rate)
        self.gradients = ms.grad(self.loss, None, self.optimizer.parameters)

    def picked(self, values: Tensor, action: Tensor) -> Tensor:
        return (values * self.env.action_space.flatten(action)).sum(-1)

    def loss(self, observation: Any, action: Tensor, goal: Tensor) -> Tensor:
        """Huber's loss, whose gradient is the error clipped to [-1, 1]."""
        return nn.SmoothL1Loss()(self.picked(self.values(observation), action), goal).mean()

    def update(self, batch: tuple) -> None:
        # The network that learns picks the next action, and the target network has valued it.
        observation, action, following, goals = batch
        goal = self.picked(goals, self.actor.greedy(following))
        self.optimizer(self.gradients(observation, action, goal))

    def sample(self) -> tuple:
        """A batch for each update of a round, in one draw, with a goal for each next action."""
        drawn = self.buffer.sample(self.updates * self.batch_size)
        following = drawn["next_observation"]
        # The target network holds still within a round, so one pass of it serves all updates.
        future = drawn["discount"].expand_dims(-1) * self.target(following)
        goals = drawn["reward"].expand_dims(-1) + future
        batches = drawn["observation"], drawn["action"], following, goals
        return map_nest(lambda x: x.reshape((self.updates, -1) + x.shape[1:]), batches)

    def one_round(self, observation: Any, learning_rate: Tensor) -> tuple[Any, Tensor, Tensor]:
        observation, steps = self.rollout(observation)
        self.buffer.add(steps)
        ops.assign(self.optimizer.learning_rate, learning_rate)
        batches, index = self.sample(), Tensor(0, ms.int32)
        while index < self.updates:  # A `for` would be unrolled, and take long to compile.
            self.update(one_of(batches, index))
            index = index + 1
        return observation, steps["info"]["episode_return"], steps["info"]["episode_over"]

    def copy_to_target(self) -> None:
        pairs = zip(self.target.trainable_params(), self.values.trainable_params(), strict=True)
        for target, source in pairs:
            ops.assign(target, source)  # A function of `ms.jit` would not see `set_data`.


def one_of(batches: Any, index: Tensor) -> Any:
    return map_nest(lambda x: ops.gather(x, index, 0), batches)


def train(dqn: DQN, args: argparse.Namespace, path: Path) -> list:
    """Gives the learning curve: steps taken, and the mean return of the episodes that ended."""
    one_round = jit(dqn.one_round, enabled=args.mode == "graph")
    total, stride = math.ceil(args.steps / args.num_envs), args.rollout_steps
    resumes = args.resume and path.exists()
    first, curve, observation = load_run(path, dqn, total) if resumes else (0, [], dqn.env.reset())
    saved_at = time.monotonic()
    for step in (bar := trange(first, total, stride, unit="round")):
        if step // stride % args.target_every == 0:
            dqn.copy_to_target()
        progress = step / total
        dqn.actor.head.epsilon = max(1 - progress / args.exploration, args.last_epsilon)
        observation, returns, over = one_round(observation, args.learning_rate * (1 - progress))
        if (ended := returns.asnumpy()[over.asnumpy()]).size:
            curve.append(((step + stride) * args.num_envs, float(ended.mean())))
            bar.set_postfix(steps=str(curve[-1][0]), score=curve[-1][1], refresh=False)
        if time.monotonic() - saved_at >= args.save_every:
            save_run(path, dqn, [step + stride, total], curve)
            saved_at = time.monotonic()
    return curve


def save_run(path: Path, dqn: DQN, progress: list, curve: list) -> None:
    try:
        arrays = {f"env/{key}": array for key, array in dqn.env.get_state().items()}
    except ValueError as error:
        print(f"\nThe run goes on, but cannot be saved now. {error}")
        return
    arrays |= {f"buffer/{key}": array for key, array in dqn.buffer.get_state().items()}
    arrays |= {f"weights/{each.name}": each.asnumpy() for each in dqn.get_parameters()}
    with open(path.with_suffix(".part"), "wb") as file:
        np.savez(file, progress=progress, curve=curve, **arrays)
        file.flush()
        os.fsync(file.fileno())
    path.with_suffix(".part").replace(path)  # So a kill during a save leaves the last one whole.


def load_run(path: Path, dqn: DQN, total: int) -> tuple[int, list, Any]:
    """Gives the steps that each instance has taken, the curve so far, and the observation."""
    try:
        with np.load(path) as file:
            (taken, saved_total), curve = file["progress"].tolist(), file["curve"].tolist()
            weights, state, transitions = (
                {key.removeprefix(part): file[key] for key in file if key.startswith(part)}
                for part in ("weights/", "env/", "buffer/")
            )
    except Exception as error:  # Damage shows as any of a dozen errors.
        raise SystemExit(f"{path} is damaged ({error}). Start without --resume.") from None
    shapes = {each.name: each.shape for each in dqn.get_parameters()}
    if saved_total != total or shapes != {name: each.shape for name, each in weights.items()}:
        raise SystemExit(f"{path} is of another run. Pass its flags, or see upgrade_run.py.")
    for parameter in dqn.get_parameters():
        parameter.set_data(Tensor(weights[parameter.name]))
    dqn.buffer.set_state(transitions)
    print(f"Resumed after step {taken} of {total}")
    return taken, curve, dqn.env.set_state(state)


def main() -> None:
    args = parse()
    sys.path.append(os.getcwd())  # So that `--env module:Class` finds a file in this folder.
    if args.device:
        ms.set_device(args.device)
    ms.set_seed(args.seed)
    folder = args.out / args.env.replace("/", "-").replace(":", "-") / "dqn"
    folder.mkdir(parents=True, exist_ok=True)
    batch = {"num_envs": args.num_envs, "backend": args.backend}
    with envs.make(args.env, **batch, seed=args.seed, resumable=True) as env:
        dqn = DQN(env, args)
        curve = train(dqn, args, folder / "run.npz")

    ms.save_checkpoint(dqn, str(folder / "agent.ckpt"))
    axes = Figure(figsize=(6.4, 3.6), layout="constrained").subplots()
    axes.plot(*np.reshape(curve, (-1, 2)).T)
    axes.set(title=f"DQN on {args.env}", xlabel="environment steps", ylabel="mean return")
    axes.figure.savefig(folder / "curve.png", dpi=120)
    print(f"Saved {folder / 'agent.ckpt'} and {folder / 'curve.png'}")

    policy = jit(dqn.actor.greedy, enabled=args.mode == "graph")
    with envs.make(args.env, **batch) as env:
        scores = envs.evaluate(env, policy, args.episodes, args.seed + 10_000, None, 30_000).returns
    print(f"Mean return over {len(scores)} episodes: {scores.mean():.2f} +/- {scores.std():.2f}")


if __name__ == "__main__":
    main()
