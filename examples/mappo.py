"""PPO for a team on MPE spread: one actor for all the agents, and a critic that sees the state."""

from pathlib import Path
from typing import Any

import mindspore as ms
from mindspore import Tensor, nn, ops
from mpe2 import simple_spread_v4
from ppo import Agent, argument_parser, in_mode, report, save, train

from mindspore_envs import Environment, make


class Masked(nn.Cell):
    """An actor whose input ends in the action mask. What that forbids is never chosen."""

    def __init__(self, actor: nn.Cell, num_actions: int) -> None:
        super().__init__()
        self.actor, self.num_actions = actor, num_actions

    def construct(self, x: Tensor) -> Tensor:
        return self.actor(x) - 1e9 * (1 - x[..., -self.num_actions :])


class Team(Agent):
    """The agent axis is one more batch axis, so the single-agent networks serve as they are."""

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        self.actor = Masked(self.actor, env.action_space.num_values)

    def input_widths(self) -> tuple[int, int]:
        space = self.observation_space
        own = space["observation"].size
        return own + space["action_mask"].size, own + space["state"].size

    def actor_input(self, observation: Any) -> Tensor:
        mask = observation["action_mask"].astype(ms.float32)
        return ops.cat([observation["observation"], mask], -1)

    def critic_input(self, observation: Any) -> Tensor:
        own, state = observation["observation"], observation["state"].expand_dims(-2)
        return ops.cat([own, state.broadcast_to(own.shape[:-1] + state.shape[-1:])], -1)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.set_defaults(backend="process", steps=200_000, rollout_steps=50, epochs=6)
    parser.set_defaults(gamma=0.9, trace=0.8, reward_scale=0.2, entropy_weight=0.01)
    args = parser.parse_args()
    ms.set_seed(args.seed)

    def build() -> Environment:
        source = simple_spread_v4.parallel_env
        return make(source, args.num_envs, backend=args.backend, seed=args.seed)

    with build() as env:
        team = Team(env)
        save(team, train(env, team, args), "MPE spread", Path(args.out, "spread"))
    report(build(), in_mode(team.greedy, args), args, "Mean return of an agent")
    at_random = build()
    report(at_random, lambda _: at_random.action_space.sample(), args, "A random policy's")


if __name__ == "__main__":
    main()
