"""Pgx, JaxMARL and XLand-MiniGrid under `jit`, `vmap` and `scan`, with actions from a file."""

import sys
from collections.abc import Callable

import jax
from jax import numpy as jnp

from benchmarks.foreign import serve

env_id, actions = sys.argv[1], jnp.load(sys.argv[2])
# Playing without resets is less work than ours, and shows what share of the time they take.
generator, resets = sys.argv[3], sys.argv[4] == "resets"
# `reset(key)`, and `step(key, state, action)`, for one instance. A state holds all its results.
Game = tuple[Callable, Callable]


def connect_four() -> Game:
    import pgx
    from pgx.experimental import auto_reset

    env = pgx.make("connect_four")
    step = auto_reset(env.step, env.init) if resets else env.step
    return env.init, lambda key, state, action: step(state, action, key)


def spread() -> Game:
    import jaxmarl

    env = jaxmarl.make("MPE_simple_spread_v3")
    advance = env.step if resets else env.step_env

    def step(key: jax.Array, state: tuple, action: jax.Array) -> tuple:
        return advance(key, state[1], dict(zip(env.agents, action, strict=True)))[:4]

    return lambda key: step(key, env.reset(key), actions[0, 0]), step


def door_key() -> Game:
    import xminigrid
    from xminigrid.wrappers import GymAutoResetWrapper

    bare, params = xminigrid.make(env_id.removesuffix("-v0"))
    env = GymAutoResetWrapper(bare) if resets else bare
    # Its actions in MiniGrid's order. It has none that does nothing, so that one toggles.
    own = jnp.array([2, 1, 0, 3, 4, 5, 5])
    return lambda key: env.reset(params, key), lambda _, at, move: env.step(params, at, own[move])


reset, step = {"ConnectFour-v0": connect_four, "SimpleSpread-v0": spread}.get(env_id, door_key)()


@jax.jit
def play(key: jax.Array, actions: jax.Array) -> object:
    def advance(carry: tuple, action: jax.Array) -> tuple:
        key, keys = jax.random.split(carry[0])
        return (key, jax.vmap(step)(jax.random.split(keys, len(action)), carry[1], action)), None

    first = jax.vmap(reset)(jax.random.split(key, actions.shape[1]))
    return jax.lax.scan(advance, (key, first), actions)[0]


def run() -> int:
    jax.block_until_ready(play(jax.random.key(0, impl=generator), actions))
    return actions.shape[0] * actions.shape[1]


serve(run)
