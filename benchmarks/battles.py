"""Play whole episodes of each SMAClite map in a graph, beside the raw simulator."""

import sys

import gymnasium
import mindspore as ms
import numpy as np
from mindspore import Tensor

from mindspore_envs import make
from mindspore_envs.core.nests import Nest, map_leaves

EPISODES, SEED = 2, 3


def check(seen: Nest, own: tuple[np.ndarray, ...], raw: gymnasium.Env) -> None:
    game = raw.unwrapped
    np.testing.assert_array_equal(seen["observation"], own)
    np.testing.assert_array_equal(seen["action_mask"], game.get_avail_actions())
    np.testing.assert_array_equal(seen["state"], np.float32(game.get_state()))
    np.testing.assert_array_equal(seen["alive"], [at in game.agents for at in range(game.n_agents)])


def compare(env_id: str) -> int:
    """Returns the number of steps. Raises at the first difference."""
    rng, steps = np.random.default_rng(0), 0
    with make(env_id, seed=SEED) as env, gymnasium.make(env_id, disable_env_checker=True) as raw:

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
                own, paid, terminated, _, told = raw.step(action)
                check(seen, own, raw)
                got = reward, done, info["battle_won"]
                np.testing.assert_equal(got, (np.float32(paid), terminated, told["battle_won"]))
                steps += 1
    return steps


def main() -> None:
    import smaclite  # noqa: F401

    maps = [name for name in gymnasium.registry if name.startswith("smaclite/")]
    for env_id in sys.argv[1:] or [name for name in maps if "custom" not in name]:
        print(f"{env_id}: the same in all {compare(env_id)} steps", flush=True)


if __name__ == "__main__":
    main()
