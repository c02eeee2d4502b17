"""PPO that plays both sides of a two-player, zero-sum game in turns.

The critic gives the value for the player to move. `advantages` changes its sign when the turn
passes, so the algorithm is that of ppo.py, unchanged.
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import pettingzoo
from mindspore import Tensor
from ppo import PPO, Agent, argument_parser, in_mode, prepare, save, train

from mindspore_envs import Environment, evaluate, make


def build(args: argparse.Namespace, num_envs: int, backend: str | None) -> Environment:
    is_classic = args.env.startswith("classic/")
    source = (lambda: pettingzoo.make("aec", args.env)) if is_classic else args.env
    return make(source, num_envs, backend=backend, seed=args.seed)


def against_random(env: Environment, policy: Callable[[Any], Tensor], games: int) -> np.ndarray:
    """The policy's returns. It moves first in one half of the instances."""
    seats = np.arange(env.num_envs) % 2

    def both(observation: Any) -> np.ndarray:
        at_random = env.action_space.sample(observation["action_mask"]).asnumpy()
        is_own_turn = observation["player"].asnumpy() == seats
        return np.where(is_own_turn, policy(observation).asnumpy(), at_random)

    each = -(-games // env.num_envs)
    returns = evaluate(env, both, each * env.num_envs).returns
    return returns[np.arange(len(returns)), seats.repeat(each)]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--env", default="classic/tictactoe_v3", help="or ConnectFour-v0")
    parser.set_defaults(steps=150_000, num_envs=64, rollout_steps=32, epochs=8, episodes=1000)
    parser.set_defaults(gamma=1.0, trace=0.8, reward_scale=1.0, entropy_weight=0.25)
    parser.set_defaults(learning_rate=3e-3)
    args = parser.parse_args()
    prepare(args)

    with build(args, args.num_envs, args.backend) as env, build(args, args.num_envs, None) as arena:
        board = env.observation_space["observation"]

        def features(observation: Any) -> Tensor:
            return board.flatten(observation["observation"])

        inputs = features, board.size
        agent = Agent(env, args.seed, inputs, inputs, width=128)
        greedy = in_mode(agent.actor.greedy, args)

        def win_rate(_: np.ndarray) -> float:
            return (against_random(arena, greedy, args.num_envs) > 0).mean()

        curve = train(PPO(env, agent, args), args, win_rate)
        folder = args.out / args.env.replace("/", "-").replace(":", "-")
        save(agent, curve, f"Self-play on {args.env}", folder, "wins against a random player")
        results = against_random(arena, greedy, args.episodes)
    won, lost = (results > 0).mean(), (results < 0).mean()
    print(f"Against a random player, of {len(results)} games: won {won:.1%}, lost {lost:.1%}")


if __name__ == "__main__":
    main()
