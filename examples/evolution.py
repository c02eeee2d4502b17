"""Evolution strategies (Salimans et al., 2017) on CartPole: each instance tries its own weights.

The weights are the rollout's context, which has a row for each instance. No gradient is taken.
"""

import argparse
import time

import mindspore as ms
import numpy as np
from mindspore import Tensor

from mindspore_envs import Rollout, make

SHAPES = {"hidden": (4, 8), "output": (8, 2)}
LONGEST, SOLVED = 500, 475


def dense(x: Tensor, weights: Tensor) -> Tensor:
    """A layer with a matrix for each row."""
    return (x.expand_dims(-1) * weights).sum(-2)


def policy(observation: Tensor, context: dict[str, Tensor]) -> Tensor:
    hidden = dense(observation, context["hidden"]).tanh()
    return dense(hidden, context["output"]).argmax(-1).astype(ms.int32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--population", type=int, default=256)
    parser.add_argument("--generations", type=int, default=50, help="at most")
    parser.add_argument("--std", type=float, default=0.3, help="of the noise on each weight")
    parser.add_argument("--learning-rate", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    size, rng = args.population, np.random.default_rng(args.seed)
    centre = {name: rng.normal(0, 0.1, shape) for name, shape in SHAPES.items()}

    with make("CartPole-v1", size, backend="compiled", seed=args.seed) as env:
        started = time.monotonic()
        rollout = Rollout(env, policy, LONGEST, keep=(), inference="host")

        def play(weights: dict[str, np.ndarray]) -> np.ndarray:
            """The return of each instance's first episode. CartPole pays 1 for each step."""
            steps = rollout(env.reset(), context=weights)[1]
            return 1 + steps["done"].asnumpy().argmax(0)

        for generation in range(1, args.generations + 1):
            noise = {name: rng.standard_normal((size, *shape)) for name, shape in SHAPES.items()}
            returns = play({name: centre[name] + args.std * noise[name] for name in SHAPES})
            print(f"Generation {generation}: mean return {returns.mean():.0f}")
            if returns.mean() >= SOLVED:
                break
            fitness = (returns - returns.mean()) / (returns.std() + 1e-8)
            for name in SHAPES:
                centre[name] += args.learning_rate * np.tensordot(fitness, noise[name], 1) / size

        scores = play({name: np.repeat(centre[name][None], size, 0) for name in SHAPES})
    print(f"Mean return over {size} episodes: {scores.mean():.2f}")
    print(f"Finished in {time.monotonic() - started:.1f} s")


if __name__ == "__main__":
    main()
