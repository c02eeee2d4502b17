"""gymnax under `jit`, `vmap` and `scan`."""

import sys

import gymnax
import jax

from benchmarks.foreign import serve

env_id, size, generator = sys.argv[1], int(sys.argv[2]), sys.argv[3]
env, params = gymnax.make(env_id)
key = jax.random.key(0, impl=generator)
turns = max(8, 2**19 // size)
draw = jax.vmap(env.action_space(params).sample)
actions = jax.numpy.stack([draw(jax.random.split(part, size)) for part in jax.random.split(key, 8)])


def step(carry: tuple, turn: jax.Array) -> tuple:
    key, keys = jax.random.split(carry[0])
    observation, state, *rest = jax.vmap(env.step, (0, 0, 0, None))(
        jax.random.split(keys, size), carry[1], actions[turn % 8], params
    )
    # The results are carried, or the compiler would not work them out.
    return (key, state, (observation, rest[0], rest[1])), None


@jax.jit
def loop(carry: tuple) -> tuple:
    return jax.lax.scan(step, carry, jax.numpy.arange(turns))[0]


carry = step((key, jax.vmap(env.reset, (0, None))(jax.random.split(key, size), params)[1]), 0)[0]


def run() -> int:
    global carry
    carry = jax.block_until_ready(loop(carry))
    return turns * size


serve(run)
