"""PPO on DoorKey, on a grid that grows whenever the agent has learnt to solve it."""

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops
from ppo import PPO, Agent, argument_parser, in_mode, prepare, report, save, train

from mindspore_envs import Environment, make

ENV_ID = "MiniGrid-DoorKey-8x8-v0"
# Wall, door, key and goal, and a door that is closed or locked.
KINDS, DOOR_STATES = Tensor([2.0, 4, 5, 8], ms.float32), Tensor([1.0, 2], ms.float32)
GOOD_RETURN = 0.9


def features(view: Tensor) -> Tensor:
    """The view's numbers are codes, so each that matters becomes a flag of its own."""
    codes = view.astype(ms.float32)
    flags = [codes[..., :1] == KINDS, codes[..., 2:] == DOOR_STATES]
    return ops.cat([flag.astype(ms.float32) for flag in flags], -1).reshape(view.shape[:-3] + (-1,))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--shrink", type=int, default=3, help="how much smaller the first grid is")
    parser.set_defaults(steps=400_000, num_envs=128, epochs=4, gamma=0.99, trace=0.95)
    parser.set_defaults(reward_scale=1.0, entropy_weight=0.01)
    args = parser.parse_args()
    prepare(args)

    def build() -> Environment:
        return make(ENV_ID, args.num_envs, backend="compiled", seed=args.seed)

    with build() as env:
        env.set_attr("shrink", args.shrink)

        def promote(returns: np.ndarray) -> float:
            """The compiled step sees the new value with no new compilation."""
            shrink = env.get_attr("shrink")[0]
            if shrink and len(returns) >= env.num_envs and returns.mean() > GOOD_RETURN:
                env.set_attr("shrink", shrink - 1)
                print(f"\nThe grid grows to {9 - shrink} by {9 - shrink}.")
            return returns.mean()

        inputs = features, 7 * 7 * (KINDS.size + DOOR_STATES.size)
        agent = Agent(env, args.seed, inputs, inputs)
        curve = train(PPO(env, agent, args), args, promote)
        save(agent, curve, "PPO on DoorKey with a curriculum", args.out / "curriculum")
    report(build(), in_mode(agent.actor.construct, args), args, "Mean return on 8 by 8")


if __name__ == "__main__":
    main()
