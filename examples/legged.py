"""PPO teaches the Go1 of legged_task.py to walk, in a few minutes on two cores."""

import argparse
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from legged_task import DT, LEVELS, Go1, Terms, build_model
from mindspore import Tensor, nn, ops
from mindspore.common.initializer import Orthogonal
from ppo import PPO, argument_parser, in_mode, load_run, prepare, save, save_run, schedule
from tqdm import trange

import mindspore_envs as envs
from mindspore_envs import Environment

INFO = {"terms": spaces.Box(-np.inf, np.inf, (len(Terms._fields),)), "level": int}
WIDTH, FIRST_DEVIATION = 128, 0.25


class Elu(nn.ELU):
    def bprop(self, x: Tensor, y: Tensor, gradient: Tensor) -> tuple[Tensor]:
        """On the CPU, MindSpore's own operator for this gradient takes a quarter of an update."""
        return (gradient * (ops.minimum(y, 0.0) + 1),)


class Mlp(nn.Cell):
    """Two hidden layers of ELUs, on one part of the observation."""

    def __init__(self, env: Environment, part: str, outputs: int, gain: float) -> None:
        super().__init__(auto_prefix=False)
        self.part, inputs = part, env.observation_space[part].size
        shapes = [(inputs, WIDTH, 1.0), (WIDTH, WIDTH, 1.0), (WIDTH, outputs, gain)]
        first, second, last = (nn.Dense(i, o, Orthogonal(g), "zeros") for i, o, g in shapes)
        self.layers = nn.SequentialCell(first, Elu(), second, Elu(), last)
        self.layers.update_parameters_name(f"{part}.")

    def construct(self, observation: Any) -> Tensor:
        return self.layers(observation[self.part])


class Agent(nn.Cell):
    def __init__(self, env: Environment, seed: int) -> None:
        super().__init__(auto_prefix=False)
        self.env = env  # So that the agent's checkpoint holds the normaliser's statistics.
        network = Mlp(env, "actor", env.action_space.num_values, gain=0.01)
        head = envs.heads.Gaussian(math.log(FIRST_DEVIATION))
        self.actor = envs.Actor(network, env.action_space, head, seed=seed)
        self.critic = Mlp(env, "critic", 1, gain=1.0)

    def value(self, observation: Any) -> Tensor:
        return self.critic(observation).squeeze(-1)


class LoggingPPO(PPO):
    def collect(self, observation: Any) -> tuple[Any, tuple, Tensor]:
        """Beside the samples, it gives the means of the level and of each term of the reward."""
        observation, steps = self.rollout(observation)
        logged = ops.cat((steps["info"]["level"].float()[..., None], steps["info"]["terms"]), -1)
        return observation, self.samples(steps), logged.mean((0, 1))


def train(ppo: LoggingPPO, args: argparse.Namespace, path: Path) -> np.ndarray:
    """Gives the log. Each round has a row: the steps so far, the level, and the reward's terms."""
    collect, update = in_mode(ppo.collect, args), in_mode(ppo.update, args)
    resumes = args.resume and path.exists()
    first, log, observation = load_run(path, ppo) if resumes else (0, [], ppo.env.reset())
    saved_at = time.monotonic()
    for number in (bar := trange(first, ppo.rounds, initial=first, total=ppo.rounds, unit="round")):
        observation, samples, means = collect(observation)
        update(samples, *schedule(ppo, args, number))
        log.append([(number + 1) * ppo.round_size, *means.asnumpy().tolist()])
        bar.set_postfix(reward=sum(log[-1][2:]), level=log[-1][1], refresh=False)
        if number % 25 == 0:
            bar.write(" ".join(map("{} {:.2f}".format, Terms._fields, log[-1][2:])))
        if time.monotonic() - saved_at >= args.save_every:
            save_run(path, ppo, number + 1, log)
            saved_at = time.monotonic()
    return np.array(log)


def film(task: Go1, agent: Agent, args: argparse.Namespace, path: Path) -> None:
    robot = envs.make(task, 1, info=INFO, max_restarts=10)
    robot.set_attr("level", LEVELS)  # Its first reset moves it down, to the roughest ground.
    with envs.ObsNormEnv(robot, share=agent.env) as env:
        policy, steps = in_mode(agent.actor.greedy, args), math.ceil(args.film / DT)
        envs.evaluate(env, policy, args.episodes, args.seed, max_steps=steps, video=path)
    print(f"Saved {path}")


def parse(flags: list[str] | None = None) -> argparse.Namespace:
    parser = argument_parser(__doc__)
    add = parser.add_argument
    add("--model", type=Path, help="Menagerie's go1.xml; by default the one that EnvPool installs")
    add("--save-every", type=float, default=30, help="seconds between saves of the whole run")
    add("--resume", action="store_true", help="go on from the last save, if any")
    add("--film", type=float, default=5, help="seconds to film of each episode at the end, or 0")
    parser.set_defaults(steps=3_000_000, num_envs=256, rollout_steps=16, epochs=4, minibatches=4)
    parser.set_defaults(learning_rate=1.5e-3, gamma=0.97, reward_scale=0.02, max_grad_norm=1.0)
    parser.set_defaults(episodes=1)
    return parser.parse_args(flags)


def main() -> None:
    started, args = time.monotonic(), parse()
    prepare(args)
    folder, task = args.out / "legged", Go1(model=build_model(args.model), camera_name="track")
    options = {"seed": args.seed, "info": INFO, "max_restarts": 1000}
    robots = envs.make(task, args.num_envs, backend=args.backend, **options)
    with envs.ObsNormEnv(robots) as env:
        agent = Agent(env, args.seed)
        log = train(LoggingPPO(env, agent, args), args, folder / "run.npz")
        curve = [(steps, sum(terms)) for steps, _, *terms in log]
        print(f"Mean reward of a step: {curve[-1][1]:.2f}")
        save(agent, curve, "Go1 on rough ground", folder, "mean reward of a step")
        header = ",".join(["steps", "level", *Terms._fields])
        np.savetxt(folder / "log.csv", log, "%.8g", ",", header=header, comments="")
        agent.actor.export(path := folder / "policy.onnx", env)
        print(f"Saved {path} after {time.monotonic() - started:.0f} s", flush=True)
        if args.film > 0:
            film(task, agent, args, folder / "walk.mp4")


if __name__ == "__main__":
    main()
