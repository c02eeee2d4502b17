"""Control with no learning: at each step, try many plans in branches and follow the best.

python examples/sampling_control.py
python examples/sampling_control.py --env HalfCheetah-v5 --episodes 1 --samples 64 --horizon 10
"""

import argparse

import numpy as np
from mindspore import Tensor

from mindspore_envs import Environment, evaluate, jit, make


class Planner:
    """Keeps a plan for each instance, and moves it to the mean of its best noisy copies."""

    def __init__(self, env: Environment, branches: Environment, horizon: int, seed: int) -> None:
        self.bounds = env.action_space.gymnasium
        self.samples = branches.num_envs // env.num_envs
        self.plan = np.zeros((horizon, env.num_envs, 1, *self.bounds.shape), np.float32)
        self.random = np.random.default_rng(seed)
        rows = Tensor(np.arange(env.num_envs).repeat(self.samples))

        @jit
        def returns_of(plans: Tensor) -> Tensor:
            branches.restore(env.snapshot(), rows)
            total = 0.0
            for time in range(horizon):
                total = total + branches.step(plans[time])[1]
            return total

        self.returns_of = returns_of

    def __call__(self, observation: Tensor) -> np.ndarray:
        horizon, instances, _, width = self.plan.shape
        noise = self.random.standard_normal((horizon, instances, self.samples, width), np.float32)
        low, high = self.bounds.low, self.bounds.high
        plans = np.clip(self.plan + noise * (high - low) / 2, low, high)
        returns = self.returns_of(Tensor(plans.reshape(horizon, -1, width))).asnumpy()
        best = np.argsort(-returns.reshape(instances, -1))[:, : 1 + self.samples // 32]
        plan = np.take_along_axis(plans, best[None, ..., None], 2).mean(2, keepdims=True)
        self.plan = np.concatenate([plan[1:], plan[-1:]])
        return plan[0, :, 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Pendulum-v1", help="a compiled one with a Box of actions")
    parser.add_argument("--episodes", type=int, default=10)
    parser.add_argument("--samples", type=int, default=256, help="plans to try for each step")
    parser.add_argument("--horizon", type=int, default=20, help="steps in a plan")
    parser.add_argument("--max-steps", type=int, help="cut each episode short")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    size, other_seed = args.episodes * args.samples, args.seed + args.episodes
    with (
        make(args.env, args.episodes, backend="compiled", seed=args.seed) as env,
        make(args.env, size, backend="compiled", seed=other_seed, autoreset=False) as branches,
    ):
        planner = Planner(env, branches, args.horizon, args.seed)
        returns = evaluate(env, planner, args.episodes, max_steps=args.max_steps).returns
    print(f"Mean return over {args.episodes} episodes: {returns.mean():.1f}")


if __name__ == "__main__":
    main()
