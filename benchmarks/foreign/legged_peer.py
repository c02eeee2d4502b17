"""The task and the PPO of examples/legged.py, written for `mujoco.batch`, NumPy and PyTorch.

It takes the model and the constants from the example, and never imports MindSpore.
"""

import argparse
import math
from typing import Any

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch
from torch import nn

from benchmarks.foreign import serve
from examples import legged_task as task
from examples.legged_task import DT, FEET, LEVELS, NOISE, SCAN, SUBSTEPS

CONFIG, GROUND_ONLY = task.Go1Config(), [1, 0, 0, 0, 0, 0]
WEIGHTS, SIDES = np.array(CONFIG.weights), np.array([1, -1, -1, 1])
ACTOR_INPUTS, CRITIC_INPUTS = len(NOISE) + 17, len(NOISE) + 29
NO_STAGE = mujoco.mjtStage.mjSTAGE_NONE


def squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", rows, rows)


class Robots:
    """An observation is the actor's part and then the critic's, in one row."""

    def __init__(self, model: mujoco.MjModel, size: int, seed: int, threads: int) -> None:
        self.model, self.size, self.rng = model, size, np.random.default_rng(seed)
        self.batch = batch = Batch(model, size, threads)
        self.home, self.trunk = model.key("home").ctrl, model.body("trunk").id
        self.sites = [model.site(foot).id for foot in FEET]
        self.geoms = [model.geom(foot).id for foot in FEET]
        for name in ("xpos", "xmat", "site_xpos", "sensordata", "actuator_force"):
            batch.bind(name)
        self.velocity, self.gyro = batch.sensor("velocity").data, batch.sensor("gyro").data
        self.level, self.steps, self.latency = np.zeros((3, size), int)
        self.skill, self.phase = np.zeros((2, size))
        self.command, self.action = np.zeros((size, 3)), np.zeros((size, 12))
        self.build, self.clearance, self.touches = np.zeros((3, size, 4))
        self.feet, self.sensed = np.zeros((size, 4, 3)), np.zeros((size, len(NOISE)))
        self.reset(np.arange(size))

    def reset(self, ids: np.ndarray) -> None:
        batch, rng, count = self.batch, self.rng, len(ids)
        level = np.maximum(0, self.level[ids] + np.where(self.skill[ids] > CONFIG.promotion, 1, -1))
        self.level[ids] = level = np.where(level < LEVELS, level, rng.integers(0, LEVELS, count))
        self.skill[ids] = self.steps[ids] = self.action[ids] = 0
        ranges = np.array([CONFIG.masses, CONFIG.frictions, CONFIG.strengths])
        self.build[ids, :3] = rng.uniform(*ranges.T, (count, 3))
        self.build[ids, 3] = rng.integers(0, CONFIG.most_latency + 1, count)
        self.rebuild(ids)
        batch.reset(ids, self.model.key("home").id, NO_STAGE)
        batch.qpos[ids, :2] = rng.uniform(-1, 1, (count, 2))
        batch.qpos[ids, 0] += level * task.LEVEL_LENGTH
        batch.qpos[ids, 2] = 0.31 + task.HIGHEST_BUMP * level / (LEVELS - 1)
        half = rng.uniform(-math.pi / 2, math.pi / 2, count)
        batch.qpos[ids, 3], batch.qpos[ids, 6] = np.cos(half), np.sin(half)
        batch.forward(ids)
        self.phase[ids] = rng.uniform(0, 2 * math.pi, count)
        self.choose_commands(ids)
        self.sense(ids)

    def rebuild(self, ids: np.ndarray) -> None:
        expand, model = self.batch.expand, self.model
        mass, friction, strength, self.latency[ids] = self.build[ids].T
        gain = strength[:, None] * model.actuator_gainprm[:, 0]
        expand("body_mass")[ids, self.trunk] = mass * model.body_mass[self.trunk]
        expand("geom_friction")[ids[:, None], self.geoms, 0] = friction[:, None]
        expand("actuator_gainprm")[ids, :, 0], expand("actuator_biasprm")[ids, :, 1] = gain, -gain
        self.batch.set_const(ids)

    def choose_commands(self, ids: np.ndarray) -> None:
        shape = len(ids), 3
        commands = self.rng.uniform(-1, 1, shape) * CONFIG.fastest
        self.command[ids] = commands * (self.rng.random(shape) < 0.7)

    def sense(self, ids: np.ndarray | None = None) -> None:
        batch, rows = self.batch, slice(None) if ids is None else ids
        matrix = batch.xmat[rows, self.trunk]
        self.feet[rows] = feet = batch.site_xpos[rows][:, self.sites]
        heading = np.exp(1j * np.arctan2(matrix[:, 3:4], matrix[:, :1]))
        offsets = heading * (SCAN[:, 0] + 1j * SCAN[:, 1])
        points = np.concatenate([feet, batch.xpos[rows, self.trunk, None].repeat(len(SCAN), 1)], 1)
        points[:, 4:, 0] += offsets.real
        points[:, 4:, 1] += offsets.imag
        points[:, :, 2] += 1
        heights = batch.ray(points, task.DOWN, GROUND_ONLY, ids=ids)[0] - 1
        self.clearance[rows] = heights[:, :4] - task.FOOT_RADIUS
        self.touches[rows] = batch.sensordata[rows, :4] > 1
        body = self.velocity[rows], self.gyro[rows], matrix[:, 6:]
        joints = batch.qpos[rows, 7:], batch.qvel[rows, 6:]
        self.sensed[rows] = np.concatenate([*body, *joints, heights[:, 4:]], 1)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gives the reward's terms, and who has fallen."""
        batch, rng = self.batch, self.rng
        pushed = np.flatnonzero(rng.random(self.size) < DT / 5)
        batch.qvel[pushed, :2] += rng.uniform(-CONFIG.push, CONFIG.push, (len(pushed), 2))
        is_late = np.arange(SUBSTEPS) < self.latency[:, None]
        targets = self.home + CONFIG.reach * action
        controls = np.where(is_late[..., None], batch.ctrl[:, None], targets[:, None])
        batch.rollout(SUBSTEPS, controls, record=())  # One call, whatever the latencies.
        self.phase += 2 * math.pi * CONFIG.strides * DT
        self.steps += 1
        feet_before = self.feet.copy()
        self.sense()
        swing = np.sin(self.phase)[:, None] * SIDES
        error = self.clearance - CONFIG.lift * np.maximum(swing, 0)
        height, upright = self.sensed[:, -len(SCAN)], batch.xmat[:, self.trunk, 8]
        terms = task.Terms(
            velocity=np.exp(-squares(self.velocity[:, :2] - self.command[:, :2]) / 0.15),
            turning=np.exp(-((self.gyro[:, 2] - self.command[:, 2]) ** 2) / 0.25),
            lift=np.exp(-((error / 0.035) ** 2)).mean(1),
            rhythm=(self.touches != (swing > 0)).mean(1),
            slip=(self.touches * squares((self.feet - feet_before)[..., :2])).sum(1) / DT**2,
            height=(height - CONFIG.height) ** 2,
            tilt=1 - upright**2,
            bounce=self.velocity[:, 2] ** 2,
            wobble=squares(self.gyro[:, :2]),
            pose=squares(batch.qpos[:, 7:] - self.home),
            jerk=squares(action - self.action),
            torque=squares(batch.actuator_force),
        )
        self.skill += terms.velocity / CONFIG.max_steps
        self.action[:] = action
        self.choose_commands(np.flatnonzero(rng.random(self.size) < DT / 4))
        return np.stack(terms, 1) * WEIGHTS, (upright < 0.5) | (height < 0.15)

    def observe(self, rows: Any = slice(None)) -> np.ndarray:
        sensed, phase = self.sensed[rows], self.phase[rows, None]
        noisy = sensed + self.rng.uniform(-1, 1, sensed.shape) * NOISE
        told = self.command[rows], np.sin(phase), np.cos(phase), self.action[rows]
        hidden = self.clearance[rows], self.touches[rows], self.build[rows]
        return np.concatenate([noisy, *told, sensed, *told, *hidden], 1, dtype=np.float32)


def mlp(inputs: int, width: int, outputs: int, gain: float) -> nn.Module:
    layers = nn.Linear(inputs, width), nn.Linear(width, width), nn.Linear(width, outputs)
    for layer, scale in zip(layers, (1, 1, gain), strict=True):
        nn.init.orthogonal_(layer.weight, scale)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.ELU(), layers[1], nn.ELU(), layers[2])


class Learner:
    def __init__(self, robots: Robots, args: argparse.Namespace) -> None:
        self.robots, self.args, self.seen = robots, args, robots.observe()
        self.actor = mlp(ACTOR_INPUTS, args.width, 12, 0.01)
        self.critic = mlp(CRITIC_INPUTS, args.width, 1, 1)
        self.log_std = nn.Parameter(torch.full((12,), math.log(args.deviation)))
        self.weights = [*self.actor.parameters(), *self.critic.parameters(), self.log_std]
        self.optimizer = torch.optim.Adam(self.weights, args.learning_rate, eps=1e-5, fused=True)
        self.count, self.mean, self.variance = 0, 0.0, 0.0
        self.count_in(self.seen)

    def count_in(self, rows: np.ndarray) -> None:
        self.count += len(rows)
        share, shift = len(rows) / self.count, rows.mean(0) - self.mean
        self.variance = (1 - share) * (self.variance + share * shift**2) + share * rows.var(0)
        self.mean = self.mean + share * shift

    def normalized(self, rows: np.ndarray) -> np.ndarray:
        return ((rows - self.mean) / np.sqrt(self.variance + 1e-8)).clip(-10, 10)

    @torch.no_grad()
    def collect(self) -> dict[str, np.ndarray]:
        """A trajectory. `last` has the observations that follow, before any reset."""
        robots, std, rows = self.robots, self.log_std.exp().numpy(), []
        torch.set_num_threads(1)  # Its idle threads would spin beside the physics.
        for _ in range(self.args.rollout_steps):
            raw, seen = self.seen, self.normalized(self.seen)
            noise = robots.rng.standard_normal((robots.size, 12), np.float32)
            choice = self.actor(torch.from_numpy(seen[:, :ACTOR_INPUTS])).numpy() + std * noise
            terms, fell = robots.step(choice.clip(-1, 1))
            last = self.seen = robots.observe()
            done = fell | (robots.steps >= CONFIG.max_steps)
            if len(ids := np.flatnonzero(done)):
                robots.reset(ids)
                self.seen = last.copy()
                self.seen[ids] = robots.observe(ids)
            rows.append((raw, seen, last, choice, noise, terms, fell, done))
        names = "raw", "seen", "last", "choice", "noise", "terms", "fell", "done"
        steps = dict(zip(names, map(np.stack, zip(*rows, strict=True)), strict=True))
        steps["last"] = self.normalized(steps["last"])
        steps["log_prob"] = -0.5 * squares(steps["noise"]) - np.log(std).sum()
        self.count_in(steps["raw"].reshape(-1, raw.shape[1]))
        return steps

    @torch.no_grad()
    def samples(self, steps: dict[str, np.ndarray]) -> list[torch.Tensor]:
        args, later = self.args, 0.0
        value, following = (
            self.critic(torch.from_numpy(steps[key][..., ACTOR_INPUTS:]))[..., 0].numpy()
            for key in ("seen", "last")
        )
        reward = args.reward_scale * np.maximum(steps["terms"].sum(-1), 0)
        advantage = np.float32(reward + args.gamma * following * ~steps["fell"] - value)
        for row, done in zip(advantage[::-1], steps["done"][::-1], strict=True):
            row += args.gamma * args.trace * ~done * later
            later = row
        standard = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        parts = steps["seen"], steps["choice"], steps["log_prob"], standard, advantage + value
        return [torch.from_numpy(part).flatten(0, 1) for part in parts]

    def update(self, steps: dict[str, np.ndarray], learning_rate: float) -> None:
        args, self.optimizer.param_groups[0]["lr"] = self.args, learning_rate
        torch.set_num_threads(args.threads)
        samples = self.samples(steps)
        for _ in range(args.epochs):
            for rows in torch.randperm(len(samples[0])).chunk(args.minibatches):
                seen, choice, old_log_prob, advantage, target = (part[rows] for part in samples)
                noise = (choice - self.actor(seen[:, :ACTOR_INPUTS])) / self.log_std.exp()
                ratio = (-0.5 * noise.square().sum(1) - self.log_std.sum() - old_log_prob).exp()
                clipped = ratio.clip(1 - args.clip, 1 + args.clip)
                gain = torch.minimum(ratio * advantage, clipped * advantage)
                error = self.critic(seen[:, ACTOR_INPUTS:])[:, 0] - target
                self.optimizer.zero_grad()
                (0.5 * error.square() - gain).mean().backward()
                nn.utils.clip_grad_norm_(self.weights, args.max_grad_norm)
                self.optimizer.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["collect", "train"])
    for name in ("seed", "steps", "num-envs", "rollout-steps", "epochs", "minibatches", "width"):
        parser.add_argument(f"--{name}", type=int, required=True)
    for name in ("learning-rate", "gamma", "trace", "clip", "max-grad-norm", "reward-scale"):
        parser.add_argument(f"--{name}", type=float, required=True)
    parser.add_argument("--deviation", type=float, required=True)
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    learner = Learner(Robots(task.build_model(), args.num_envs, args.seed, args.threads), args)
    if args.work == "collect":
        serve(lambda: learner.collect()["done"].size)
        return
    rounds = math.ceil(args.steps / (args.num_envs * args.rollout_steps))
    for number in range(rounds):
        steps = learner.collect()
        learner.update(steps, args.learning_rate * (1 - number / rounds))
    print(f"Mean reward of a step: {steps['terms'].sum(-1).mean():.2f}")


if __name__ == "__main__":
    main()
