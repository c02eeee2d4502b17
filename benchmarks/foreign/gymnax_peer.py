"""gymnax under `jit`, `vmap` and `scan`: with actions drawn beforehand, or with a policy.

The task "bare" never resets, which shows how much of a step is spent on that.
"""

import itertools
import sys
from collections.abc import Callable

import gymnax
import jax
from jax import numpy as jnp

from benchmarks.foreign import serve

task, env_id, size, generator = sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4]
env, params = gymnax.make(env_id)
first_key = jax.random.key(0, impl=generator)
first_observation, first_state = jax.vmap(env.reset, (0, None))(
    jax.random.split(first_key, size), params
)


def step_all(key: jax.Array, state: object, action: jax.Array) -> tuple:
    # `step` draws a new start for every instance at every step, in case it has ended.
    step = env.step_env if task == "bare" else env.step
    return jax.vmap(step, (0, 0, 0, None))(jax.random.split(key, size), state, action, params)


def stepping() -> tuple[Callable, tuple, int]:
    draw = jax.vmap(env.action_space(params).sample)
    actions = jnp.stack(
        [draw(jax.random.split(key, size)) for key in jax.random.split(first_key, 8)]
    )

    def step(carry: tuple, turn: jax.Array) -> tuple:
        key, keys = jax.random.split(carry[0])
        observation, state, *rest = step_all(keys, carry[1], actions[turn % 8])
        # The results are carried, or the compiler would not work them out.
        return (key, state, (observation, rest[0], rest[1])), None

    return step, step((first_key, first_state), 0)[0], max(8, 2**19 // size)


def rollout() -> tuple[Callable, tuple, int]:
    widths = [first_observation.shape[1], 64, 64, env.num_actions]
    layers = [
        (jax.random.normal(first_key, (inputs, outputs)) / inputs**0.5, jnp.full(outputs, 0.01))
        for inputs, outputs in itertools.pairwise(widths)
    ]

    def step(carry: tuple, turn: jax.Array) -> tuple:
        key, state, observation, layers = carry
        key, for_action, for_step = jax.random.split(key, 3)
        hidden = observation
        for weight, bias in layers[:-1]:
            hidden = jnp.tanh(hidden @ weight + bias)
        logits = hidden @ layers[-1][0] + layers[-1][1]
        action = jax.random.categorical(for_action, logits)
        log_prob = jax.nn.log_softmax(logits)[jnp.arange(size), action]
        following, state, *rest = step_all(for_step, state, action)
        return (key, state, following, layers), (observation, action, log_prob, rest[0], rest[1])

    return step, (first_key, first_state, first_observation, layers), 128


step, carry, turns = {"stepping": stepping, "bare": stepping, "rollout": rollout}[task]()
loop = jax.jit(lambda carry: jax.lax.scan(step, carry, jnp.arange(turns)))


def run() -> int:
    global carry
    carry, _ = jax.block_until_ready(loop(carry))
    return turns * size


serve(run)
