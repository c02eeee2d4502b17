"""PPO on Connect Four, against a pool of its own older checkpoints.

The learner and the pool are one policy. The rollout's context tells it, for each instance, which
seat the learner has and which checkpoint has the other.
"""

import argparse
import copy
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops
from ppo import PPO, Agent, argument_parser, in_mode, prepare, schedule
from tqdm import trange

from mindspore_envs import Actor, Environment, evaluate, make


class League(nn.Cell):
    def __init__(self, learner: Actor, checkpoints: int) -> None:
        super().__init__(auto_prefix=False)
        self.learner = learner
        self.pool = nn.CellList([copy.deepcopy(learner) for _ in range(checkpoints)])

    def construct(self, observation: Any, context: dict[str, Tensor]) -> tuple[Tensor, dict]:
        action, extras = self.learner(observation)
        is_learner = observation["player"] == context["seat"]
        # Every Actor sees every instance, and the context picks whose action is played.
        for number, older in enumerate(self.pool):
            has_turn = ~is_learner & (context["opponent"] == number)
            action = ops.where(has_turn, older(observation)[0], action)
        choice, log_prob = extras["choice"], extras["log_prob"]
        return action, {"choice": choice, "log_prob": log_prob, "is_learner": is_learner}


class LeaguePPO(PPO):
    def collect(self, observation: Any, context: dict[str, Tensor]) -> tuple[Any, tuple]:
        observation, steps = self.rollout(observation, context=context)
        seen, choice, log_prob, advantage, target = self.samples(steps)
        # The critic learns from every move, and the actor only from its own.
        advantage = advantage * steps["extras"]["is_learner"].reshape(-1).astype(ms.float32)
        return observation, (seen, choice, log_prob, advantage, target)


def print_win_rates(env: Environment, league: League, args: argparse.Namespace) -> None:
    policy, each = in_mode(league, args), -(-args.episodes // env.num_envs)
    print(f"Wins of checkpoint {args.checkpoints}, in {each * env.num_envs} games from each seat:")
    print("against  moving first  moving second")
    for opponent in range(args.checkpoints):
        rates = []
        for seat in (0, 1):
            context = {"seat": [seat] * env.num_envs, "opponent": [opponent] * env.num_envs}
            returns = evaluate(env, policy, each * env.num_envs, context=context).returns
            rates.append((returns[:, seat] > 0).mean())
        print(f"{opponent:7} {rates[0]:13.1%} {rates[1]:14.1%}")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--checkpoints", type=int, default=4, help="the first is untrained")
    parser.set_defaults(steps=1_000_000, num_envs=256, rollout_steps=32, epochs=2, minibatches=8)
    parser.set_defaults(gamma=0.8, trace=0.5, reward_scale=1.0, entropy_weight=0.03)
    parser.set_defaults(learning_rate=3e-3, episodes=1000, backend="compiled")
    args = parser.parse_args()
    prepare(args)

    with make("ConnectFour-v0", args.num_envs, backend=args.backend, seed=args.seed) as env:
        board = env.observation_space["observation"]

        def features(observation: Any) -> Tensor:
            return board.flatten(observation["observation"])

        inputs = features, board.size
        agent = Agent(env, args.seed, inputs, inputs, width=128)
        league, ppo = League(agent.actor, args.checkpoints), LeaguePPO(env, agent, args)
        ppo.rollout.policy = league
        collect, update = in_mode(ppo.collect, args), in_mode(ppo.update, args)

        observation, rows, newest = env.reset(), np.arange(args.num_envs), 0
        for number in trange(ppo.rounds, unit="round"):
            if (due := number * args.checkpoints // ppo.rounds) > newest:
                league.pool[due].load_state_dict(agent.actor.state_dict())
                newest = due
            context = {"seat": rows % 2, "opponent": rows // 2 % (newest + 1)}
            observation, samples = collect(observation, context)
            update(samples, *schedule(ppo, args, number))
        print_win_rates(env, league, args)


if __name__ == "__main__":
    main()
