"""Play whole episodes of SMAClite's maps in a graph, beside the raw simulator."""

import sys

import gymnasium
import mindspore as ms
import numpy as np
from mindspore import Tensor

from mindspore_envs import make
from mindspore_envs.core.nests import Nest, map_leaves

MAPS = ["2s3z", "MMM", "2s_vs_1sc", "3s_vs_5z"]
EPISODES, SEED = 2, 3
# SMAClite has no limit of its own, and random play may never end.
LIMIT = {"max_episode_steps": 120}


def check(seen: Nest, own: tuple[np.ndarray, ...], raw: gymnasium.Env) -> None:
    game = raw.unwrapped
    np.testing.assert_array_equal(seen["observation"], own)
    np.testing.assert_array_equal(seen["action_mask"], game.get_avail_actions())
    np.testing.assert_array_equal(seen["state"], np.float32(game.get_state()))
    np.testing.assert_array_equal(seen["alive"], [at in game.agents for at in range(game.n_agents)])


def compare(env_id: str) -> int:
    """Returns the number of steps. Raises at the first difference."""
    rng, steps = np.random.default_rng(0), 0
    raw = gymnasium.make(env_id, disable_env_checker=True, **LIMIT)
    with raw, make(f"smaclite:{env_id}", seed=SEED, env_kwargs=LIMIT) as env:

        @ms.jit
        def play(action: Tensor) -> Nest:
            return env.step_with_info(action)

        for episode in range(EPISODES):
            # The raw state would begin with the last actions of the episode before.
            raw.unwrapped.last_actions[:] = 0
            own = raw.reset(seed=None if episode else SEED)[0]
            seen, done = map_leaves(Tensor.asnumpy, env.reset()), False
            check(seen, own, raw)
            while not done:
                action = [int(rng.choice(np.flatnonzero(mask))) for mask in seen["action_mask"]]
                seen, reward, done, info = map_leaves(Tensor.asnumpy, play(Tensor(action)))
                own, paid, terminated, truncated, told = raw.step(action)
                check(seen, own, raw)
                got = reward, info["terminated"], info["truncated"], info["battle_won"]
                expected = np.float32(paid), terminated, truncated, told["battle_won"]
                np.testing.assert_equal(got, expected)
                steps += 1
    return steps


def main() -> None:
    import smaclite  # noqa: F401

    for name in sys.argv[1:] or MAPS:
        env_id = f"smaclite/{name}-v0"
        print(f"{env_id}: the same in all {compare(env_id)} steps", flush=True)


if __name__ == "__main__":
    main()
