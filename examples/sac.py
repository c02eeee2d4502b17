"""Soft actor-critic with a learnt temperature (Haarnoja et al., 2018), in one file."""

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
from gymnasium import spaces
from matplotlib.figure import Figure
from mindspore import Tensor, nn, ops
from mindspore.common.initializer import Uniform, initializer
from tqdm import trange

import mindspore_envs as envs
from mindspore_envs import Environment, Space, heads, jit

gc.freeze()  # Compiling makes many objects, and each collection would walk all that was imported.
# nn.Adam warns that an operator for sparse gradients is deprecated, though it never runs that one.
logging.getLogger(f"ME.mindspore.log.{os.getpid()}").addFilter(lambda x: "SparseAdam" not in x.msg)


def parse(argv: list[str] | None = None) -> argparse.Namespace:
    shows_defaults = argparse.ArgumentDefaultsHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=shows_defaults)
    add = parser.add_argument
    add("--env", default="Pendulum-v1", help="a Gymnasium id, or module:Id")
    add("--backend", help="where the instances run; serial for a Python environment")
    add("--mode", choices=["graph", "pynative"], default="graph", help="compiled, or eager")
    add("--inference", choices=["host", "graph"], default="host", help="where the policy runs")
    add("--device", choices=["CPU", "Ascend", "GPU"], help="by default MindSpore's choice")
    add("--seed", type=int, default=0, help="for the environments, the weights and the sampling")
    add("--steps", type=int, default=40_000, help="environment steps to train for")
    add("--num-envs", type=int, default=8, help="instances in the batch")
    add("--rollout-steps", type=int, default=16, help="steps, and then updates, in a round")
    add("--capacity", type=int, default=200_000, help="transitions in the replay buffer")
    add("--batch-size", type=int, default=128, help="transitions in an update")
    add("--width", type=int, default=128, help="of each hidden layer")
    add("--gamma", type=float, default=0.99, help="the discount")
    add("--learning-rate", type=float, default=2e-3, help="for the networks and the temperature")
    add("--tau", type=float, default=0.02, help="how far the target follows the critics an update")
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


class Critics(nn.Cell):
    """Two networks that value an action. Their weights are stacked, so one operator serves both."""

    def __init__(self, name: str, inputs: int, width: int) -> None:
        super().__init__(auto_prefix=False)
        parameters = []
        for layer, (rows, columns) in enumerate([(inputs, width), (width, width), (width, 1)]):
            for kind, shape in [("weight", (2, rows, columns)), ("bias", (2, 1, columns))]:
                start = initializer(Uniform(rows**-0.5), shape)
                parameters.append(ms.Parameter(start, f"{name}.{layer}.{kind}"))
        self.weights = ms.ParameterTuple(parameters)

    def construct(self, observation: Tensor, action: Tensor) -> Tensor:
        w1, b1, w2, b2, w3, b3 = self.weights
        x = ops.cat([observation, action], -1)
        ones = ops.ones((2, len(x), 1))  # They spread a bias faster than broadcasting does.
        x = ops.relu(ops.bmm(ops.stack([x, x]), w1) + ops.bmm(ones, b1))
        x = ops.relu(ops.bmm(x, w2) + ops.bmm(ones, b2))
        return ops.bmm(x, w3) + b3


class SAC(nn.Cell):
    def __init__(self, env: Environment, args: argparse.Namespace) -> None:
        super().__init__(auto_prefix=False)
        seen, actions, box = env.observation_space, env.action_space, env.action_space.gymnasium
        if not isinstance(box, spaces.Box):
            raise SystemExit(f"SAC needs a Box of actions, and this task has {box}. Try ppo.py.")
        self.env, self.tau, self.target_entropy = env, args.tau, -actions.size
        self.policy = Mlp("actor", seen, args.width, 2 * actions.size)
        self.actor = envs.Actor(self.policy, actions, heads.SquashedGaussian(), args.seed)
        self.middle = Tensor((box.high + box.low).ravel() / 2, ms.float32)
        self.radius = Tensor((box.high - box.low).ravel() / 2, ms.float32)
        self.critics = Critics("critic", seen.size + actions.size, args.width)
        self.target = Critics("target", seen.size + actions.size, args.width)
        self.follow(1.0)
        self.log_alpha = ms.Parameter(ops.zeros(1), "log_temperature")
        self.rollout = envs.Rollout(env, self.actor, args.rollout_steps, inference=args.inference)
        self.buffer = envs.ReplayBuffer(env, args.capacity, gamma=args.gamma, seed=args.seed)
        actor_weights = ms.ParameterTuple([*self.policy.trainable_params(), self.log_alpha])
        self.optimizer = nn.Adam([*self.critics.weights, *actor_weights], args.learning_rate)
        self.critic_gradients = ms.grad(self.critic_loss, None, self.critics.weights)
        self.actor_gradients = ms.grad(self.actor_loss, None, actor_weights)

    def draw(self, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """An action as a function of standard normal noise, and its log-probability."""
        mean, log_std = ops.split(self.policy.layers(observation), noise.shape[-1], -1)
        log_std = log_std.clip(-20, 2)
        choice = mean + log_std.exp() * noise
        # This is log(1 - tanh^2). MindSpore's tanh can pass 1, and its softplus varies by run.
        log_slope = 2 * (math.log(2) - choice.abs() - (-2 * choice.abs()).exp().log1p())
        log_prob = -0.5 * (noise * noise + math.log(math.tau)) - log_std - log_slope
        return self.middle + self.radius * ops.tanh(choice), log_prob.sum(-1, keepdims=True)

    def critic_loss(self, observation: Tensor, action: Tensor, goal: Tensor) -> Tensor:
        error = self.critics(observation, action) - goal
        return (error * error).mean()

    def actor_loss(self, observation: Tensor, noise: Tensor, alpha: Tensor) -> Tensor:
        """With the temperature's loss, which steers the entropy to its target."""
        action, log_prob = self.draw(observation, noise)
        loss = alpha * log_prob - self.critics(observation, action).amin(0)
        return (loss - self.log_alpha * ops.stop_gradient(log_prob + self.target_entropy)).mean()

    def update(self, batch: list[Tensor]) -> None:
        observation, action, reward, discount, following, noise, next_noise = batch
        alpha = self.log_alpha.exp()
        next_action, log_prob = self.draw(following, next_noise)
        goal = reward + discount * (self.target(following, next_action).amin(0) - alpha * log_prob)
        gradients = self.critic_gradients(observation, action, goal)
        self.optimizer(gradients + self.actor_gradients(observation, noise, alpha))
        self.follow(self.tau)

    def follow(self, tau: float) -> None:
        for target, source in zip(self.target.weights, self.critics.weights):  # noqa: B905
            ops.assign(target, target + tau * (source - target))

    def one_round(self, observation: Any, noise: Tensor, next_noise: Tensor) -> tuple:
        """The noise has an axis of updates, one of transitions, and one of the action."""
        observation, steps = self.rollout(observation)
        self.buffer.add(steps)
        updates, batch_size, _ = noise.shape
        drawn, flat = self.buffer.sample(updates * batch_size), self.env.observation_space.flatten
        parts = flat(drawn["observation"]), self.env.action_space.flatten(drawn["action"])
        parts += (drawn["reward"], drawn["discount"], flat(drawn["next_observation"]))
        batches = [x.reshape(updates, batch_size, -1) for x in parts] + [noise, next_noise]
        index = Tensor(0, ms.int32)
        while index < updates:  # A `for` would be unrolled, and take long to compile.
            self.update([ops.gather(x, index, 0) for x in batches])
            index = index + 1
        return observation, steps["info"]["episode_return"], steps["info"]["episode_over"]


def train(sac: SAC, args: argparse.Namespace, path: Path) -> list:
    """Gives the learning curve: steps taken, and the mean return of the episodes that ended."""
    one_round = jit(sac.one_round, enabled=args.mode == "graph")
    total, stride = math.ceil(args.steps / args.num_envs), args.rollout_steps
    resumes = args.resume and path.exists()
    first, curve, observation = load_run(path, sac, total) if resumes else (0, [], sac.env.reset())
    saved_at = time.monotonic()
    for step in (bar := trange(first, total, stride, unit="round")):
        shape = 2, stride, args.batch_size, sac.env.action_space.size
        noise = np.random.default_rng([args.seed, step]).standard_normal(shape, np.float32)
        observation, returns, over = one_round(observation, *noise)
        if (ended := returns.asnumpy()[over.asnumpy()]).size:
            curve.append(((step + stride) * args.num_envs, float(ended.mean())))
            bar.set_postfix(steps=str(curve[-1][0]), score=curve[-1][1], refresh=False)
        if time.monotonic() - saved_at >= args.save_every:
            save_run(path, sac, [step + stride, total], curve)
            saved_at = time.monotonic()
    return curve


def save_run(path: Path, sac: SAC, progress: list, curve: list) -> None:
    try:
        arrays = {f"env/{key}": array for key, array in sac.env.get_state().items()}
    except ValueError as error:
        print(f"\nThe run goes on, but cannot be saved now. {error}")
        return
    arrays |= {f"buffer/{key}": array for key, array in sac.buffer.get_state().items()}
    arrays |= {f"weights/{each.name}": each.asnumpy() for each in sac.get_parameters()}
    with open(path.with_suffix(".part"), "wb") as file:
        np.savez(file, progress=progress, curve=curve, **arrays)
        file.flush()
        os.fsync(file.fileno())
    path.with_suffix(".part").replace(path)  # So a kill during a save leaves the last one whole.


def load_run(path: Path, sac: SAC, total: int) -> tuple[int, list, Any]:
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
    shapes = {each.name: each.shape for each in sac.get_parameters()}
    if saved_total != total or shapes != {name: each.shape for name, each in weights.items()}:
        raise SystemExit(f"{path} is of another run. Pass its flags, or see upgrade_run.py.")
    for parameter in sac.get_parameters():
        parameter.set_data(Tensor(weights[parameter.name]))
    sac.buffer.set_state(transitions)
    print(f"Resumed after step {taken} of {total}")
    return taken, curve, sac.env.set_state(state)


def main() -> None:
    args = parse()
    sys.path.append(os.getcwd())  # So that `--env module:Class` finds a file in this folder.
    if args.device:
        ms.set_device(args.device)
    ms.set_seed(args.seed)
    folder = args.out / args.env.replace("/", "-").replace(":", "-") / "sac"
    folder.mkdir(parents=True, exist_ok=True)
    batch = {"num_envs": args.num_envs, "backend": args.backend}
    with envs.make(args.env, **batch, seed=args.seed, resumable=True) as env:
        sac = SAC(env, args)
        curve = train(sac, args, folder / "run.npz")

    ms.save_checkpoint(sac, str(folder / "agent.ckpt"))
    axes = Figure(figsize=(6.4, 3.6), layout="constrained").subplots()
    axes.plot(*np.reshape(curve, (-1, 2)).T)
    axes.set(title=f"SAC on {args.env}", xlabel="environment steps", ylabel="mean return")
    axes.figure.savefig(folder / "curve.png", dpi=120)
    print(f"Saved {folder / 'agent.ckpt'} and {folder / 'curve.png'}")

    policy = jit(sac.actor.greedy, enabled=args.mode == "graph")
    with envs.make(args.env, **batch) as env:
        scores = envs.evaluate(env, policy, args.episodes, args.seed + 10_000, None, 30_000).returns
    print(f"Mean return over {len(scores)} episodes: {scores.mean():.2f} +/- {scores.std():.2f}")


if __name__ == "__main__":
    main()
