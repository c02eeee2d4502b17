"""Stable-Baselines3, with the networks and hyperparameters of the examples and their flags."""

import argparse
import functools
from typing import Any

import gymnasium
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecNormalize

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("algorithm", choices=["ppo", "sac"])
parser.add_argument("--env")
parser.add_argument("--normalize", action="store_true")
parser.add_argument("--threads", type=int, default=1, help="two are slower at these sizes")
for flag in ("seed", "steps", "num-envs", "rollout-steps", "epochs", "minibatches", "episodes"):
    parser.add_argument(f"--{flag}", type=int)
for flag in ("learning-rate", "gamma", "trace", "reward-scale"):
    parser.add_argument(f"--{flag}", type=float)
args = parser.parse_args()
torch.set_num_threads(args.threads)
torch.distributions.Distribution.set_default_validate_args(False)


class Scaled(VecEnvWrapper):
    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> tuple[Any, ...]:
        observation, reward, done, info = self.venv.step_wait()
        return observation, args.reward_scale * reward, done, info


def batch() -> DummyVecEnv:
    """SubprocVecEnv would take a process for each instance, on two cores."""
    factory = functools.partial(gymnasium.make, args.env, disable_env_checker=True)
    return DummyVecEnv([factory] * args.num_envs)


def ppo(env: Any) -> PPO:
    adam = {"betas": (0.9, 0.99), "eps": 1e-6, "fused": True}
    return PPO(
        "MlpPolicy",
        Scaled(env),
        learning_rate=lambda left: args.learning_rate * max(left, 0),
        n_steps=args.rollout_steps,
        batch_size=args.rollout_steps * args.num_envs // args.minibatches,
        n_epochs=args.epochs,
        gamma=args.gamma,
        gae_lambda=args.trace,
        max_grad_norm=float("inf"),
        policy_kwargs={"log_std_init": -0.5, "optimizer_kwargs": adam},
        seed=args.seed,
    )


def sac(env: Any) -> SAC:
    return SAC(
        "MlpPolicy",
        env,
        learning_rate=args.learning_rate,
        buffer_size=200_000,
        learning_starts=0,
        batch_size=128,
        tau=0.02,
        gamma=args.gamma,
        policy_kwargs={"net_arch": [128, 128], "optimizer_kwargs": {"fused": True}},
        seed=args.seed,
    )


env, test_env = batch(), batch()
if args.normalize:
    env = VecNormalize(env, gamma=args.gamma)
    test_env = VecNormalize(test_env, training=False, norm_reward=False)
    test_env.obs_rms = env.obs_rms
model = {"ppo": ppo, "sac": sac}[args.algorithm](env).learn(args.steps)
test_env.seed(args.seed + 10_000)
mean, spread = evaluate_policy(model, test_env, args.episodes, warn=False)
print(f"Mean return over {args.episodes} episodes: {mean:.1f} +/- {spread:.1f}")
