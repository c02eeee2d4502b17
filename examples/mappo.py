"""PPO for a team on MPE spread: one actor for all the agents, and a critic that sees the state."""

from pathlib import Path
from typing import Any

from mindspore import Tensor, ops
from ppo import PPO, Agent, argument_parser, in_mode, prepare, report, save, train

from mindspore_envs import Environment, make

PYTHON_SPREAD = "mpe2.simple_spread_v4:parallel_env"


# The agent axis is one more batch axis, so the single-agent networks serve as they are.
def own_view(observation: Any) -> Tensor:
    return observation["observation"]


def with_state(observation: Any) -> Tensor:
    own, state = observation["observation"], observation["state"].expand_dims(-2)
    return ops.cat([own, state.broadcast_to(own.shape[:-1] + state.shape[-1:])], -1)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument(
        "--env", default=PYTHON_SPREAD, help="or SimpleSpread-v0, which is compiled"
    )
    parser.set_defaults(steps=200_000, rollout_steps=50, epochs=6)
    parser.set_defaults(gamma=0.9, trace=0.8, reward_scale=0.2, entropy_weight=0.01)
    args = parser.parse_args()
    prepare(args)

    def build() -> Environment:
        backend = args.backend or ("process" if ":" in args.env else None)
        return make(args.env, args.num_envs, backend=backend, seed=args.seed)

    with build() as env:
        own, state = (env.observation_space[key].size for key in ("observation", "state"))
        team = Agent(env, args.seed, (own_view, own), (with_state, own + state))
        save(team, train(PPO(env, team, args), args), "PPO on MPE spread", Path(args.out, "spread"))
    report(build(), in_mode(team.actor.greedy, args), args, "Mean return of an agent")
    at_random = build()
    report(at_random, lambda _: at_random.action_space.sample(), args, "A random policy's")


if __name__ == "__main__":
    main()
