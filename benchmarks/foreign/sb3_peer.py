"""Stable-Baselines3, with the networks and hyperparameters of the examples and their flags."""

import argparse
import collections
import functools
import math
import statistics
import time
from typing import Any

import gymnasium
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common import vec_env
from stable_baselines3.common.evaluation import evaluate_policy

INTEGERS = (
    "seed steps num-envs rollout-steps episodes epochs minibatches capacity batch-size width "
    "n-step target-every"
)
FLOATS = "learning-rate gamma trace clip max-grad-norm reward-scale tau exploration last-epsilon"
VECTORS = ["DummyVecEnv", "SubprocVecEnv"]
FUSED = {"fused": True}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=["ppo", "dqn", "sac"])
    parser.add_argument("--env")
    parser.add_argument("--normalize", action="store_true")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--vector", choices=VECTORS, default=VECTORS[0])
    parser.add_argument("--find-best", action="store_true", help="print the fastest of those two")
    for flags, kind in [(INTEGERS, int), (FLOATS, float)]:
        for flag in flags.split():
            parser.add_argument(f"--{flag}", type=kind)
    return parser.parse_args()


class Scaled(vec_env.VecEnvWrapper):
    def __init__(self, env: Any, scale: float) -> None:
        super().__init__(env)
        self.scale = scale

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> tuple[Any, ...]:
        observation, reward, done, info = self.venv.step_wait()
        return observation, self.scale * reward, done, info


def batch(args: argparse.Namespace) -> Any:
    factories = [functools.partial(gymnasium.make, args.env, disable_env_checker=True)]
    if args.vector == "SubprocVecEnv":
        return vec_env.SubprocVecEnv(factories * args.num_envs, "fork")
    return vec_env.DummyVecEnv(factories * args.num_envs)


def falling(rate: float) -> Any:
    return lambda left: rate * max(left, 0)


def ppo(env: Any, args: argparse.Namespace) -> PPO:
    return PPO(
        "MlpPolicy",
        env if args.reward_scale == 1 else Scaled(env, args.reward_scale),
        learning_rate=falling(args.learning_rate),
        n_steps=args.rollout_steps,
        batch_size=args.rollout_steps * args.num_envs // args.minibatches,
        n_epochs=args.epochs,
        gamma=args.gamma,
        gae_lambda=args.trace,
        clip_range=args.clip,
        max_grad_norm=args.max_grad_norm,
        policy_kwargs={"log_std_init": -0.5, "optimizer_kwargs": {"eps": 1e-5, **FUSED}},
        seed=args.seed,
    )


def off_policy(args: argparse.Namespace) -> dict[str, Any]:
    return {
        "buffer_size": args.capacity,
        "learning_starts": 0,
        "batch_size": args.batch_size,
        "gamma": args.gamma,
        "train_freq": args.rollout_steps,
        "gradient_steps": args.rollout_steps,
        "policy_kwargs": {"net_arch": [args.width] * 2, "optimizer_kwargs": FUSED},
        "seed": args.seed,
    }


def dqn(env: Any, args: argparse.Namespace) -> DQN:
    """It has no double Q-learning, which spares it one pass of the network in an update."""
    return DQN(
        "MlpPolicy",
        env,
        learning_rate=falling(args.learning_rate),
        n_steps=args.n_step,
        target_update_interval=args.target_every * args.rollout_steps * args.num_envs,
        exploration_fraction=args.exploration * (1 - args.last_epsilon),
        exploration_final_eps=args.last_epsilon,
        max_grad_norm=math.inf,
        **off_policy(args),
    )


def sac(env: Any, args: argparse.Namespace) -> SAC:
    return SAC("MlpPolicy", env, args.learning_rate, tau=args.tau, **off_policy(args))


ALGORITHMS = {"ppo": ppo, "dqn": dqn, "sac": sac}


def fastest_flags(args: argparse.Namespace) -> str:
    """By the median of a few rounds of training under each choice."""
    seconds = collections.defaultdict(list)
    for args.vector, rounds in zip(VECTORS, [5, 2], strict=True):
        model = ALGORITHMS[args.algorithm](batch(args), args)
        for threads in [1, 2] * rounds:
            torch.set_num_threads(threads)
            started = time.monotonic()
            model.learn(args.rollout_steps * args.num_envs)
            choice = f"--threads {threads} --vector {args.vector}"
            seconds[choice].append(time.monotonic() - started)
        model.env.close()
    return min(seconds, key=lambda choice: statistics.median(seconds[choice]))


def main() -> None:
    args = parse()
    torch.set_num_threads(args.threads)
    torch.distributions.Distribution.set_default_validate_args(False)
    if args.find_best:
        print(fastest_flags(args))
        return
    env, test_env = batch(args), batch(args)
    if args.normalize:
        env = vec_env.VecNormalize(env, gamma=args.gamma)
        test_env = vec_env.VecNormalize(test_env, training=False, norm_reward=False)
        test_env.obs_rms = env.obs_rms
    model = ALGORITHMS[args.algorithm](env, args).learn(args.steps)
    test_env.seed(args.seed + 10_000)
    mean, spread = evaluate_policy(model, test_env, args.episodes, warn=False)
    print(f"Mean return over {args.episodes} episodes: {mean:.1f} +/- {spread:.1f}")


if __name__ == "__main__":
    main()
