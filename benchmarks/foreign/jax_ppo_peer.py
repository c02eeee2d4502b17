"""The PPO of examples/ppo.py, written wholly in JAX on gymnax, for discrete actions.

The whole training is one compiled function, and so is the final evaluation.
"""

import argparse
import itertools
import math
from typing import Any

import gymnax
import jax
from jax import numpy as jnp

INTEGERS = "seed steps num-envs rollout-steps episodes epochs minibatches"
FLOATS = "learning-rate gamma trace clip max-grad-norm reward-scale"
WIDTH = 64

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env")
parser.add_argument("--generator", default="threefry2x32", help="one of JAX's random generators")
for flags, kind in [(INTEGERS, int), (FLOATS, float)]:
    for flag in flags.split():
        parser.add_argument(f"--{flag}", type=kind)
args = parser.parse_args()
env, params = gymnax.make(args.env)
round_size = args.rollout_steps * args.num_envs
rounds = math.ceil(args.steps / round_size)


def new_layers(key: jax.Array, inputs: int, outputs: int, gain: float) -> list:
    shapes = itertools.pairwise([inputs, WIDTH, WIDTH, outputs])
    parts = zip(jax.random.split(key, 3), shapes, [2**0.5, 2**0.5, gain], strict=True)
    return [(jax.nn.initializers.orthogonal(g)(k, s), jnp.zeros(s[1])) for k, s, g in parts]


def through(layers: list, values: jax.Array) -> jax.Array:
    for weight, bias in layers[:-1]:
        values = jnp.tanh(values @ weight + bias)
    return values @ layers[-1][0] + layers[-1][1]


def log_prob_of(logits: jax.Array, action: jax.Array) -> jax.Array:
    return (jax.nn.log_softmax(logits) * jax.nn.one_hot(action, env.num_actions)).sum(-1)


def reset_all(key: jax.Array, size: int) -> tuple:
    return jax.vmap(env.reset, (0, None))(jax.random.split(key, size), params)


def step_all(key: jax.Array, state: Any, action: jax.Array) -> tuple:
    keys = jax.random.split(key, len(action))
    return jax.vmap(env.step, (0, 0, 0, None))(keys, state, action, params)


def collect(key: jax.Array, weights: dict, batch: tuple) -> tuple:
    def step(batch: tuple, inputs: tuple) -> tuple:
        (observation, state), (key, noise) = batch, inputs
        logits = through(weights["actor"], observation)
        action = (logits + noise).argmax(-1)
        following, state, reward, terminated, truncated, info = step_all(key, state, action)
        outcome = reward, terminated, terminated | truncated, info["final_observation"]
        return (following, state), (observation, logits, action, *outcome)

    for_steps, for_noise = jax.random.split(key)
    noise = jax.random.gumbel(for_noise, (args.rollout_steps, args.num_envs, env.num_actions))
    return jax.lax.scan(step, batch, (jax.random.split(for_steps, args.rollout_steps), noise))


def samples_of(weights: dict, steps: tuple) -> tuple:
    observation, logits, action, reward, terminated, done, following = steps
    value, next_value = (through(weights["critic"], x)[..., 0] for x in (observation, following))
    error = args.reward_scale * reward + args.gamma * ~terminated * next_value - value

    def back(later: jax.Array, inputs: tuple) -> tuple:
        advantage = inputs[0] + args.gamma * args.trace * ~inputs[1] * later
        return advantage, advantage

    advantage = jax.lax.scan(back, jnp.zeros(args.num_envs), (error, done), reverse=True)[1]
    scaled = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    samples = observation, action, log_prob_of(logits, action), scaled, advantage + value
    return tuple(x.reshape(round_size, *x.shape[2:]) for x in samples)


def loss(weights: dict, minibatch: list) -> jax.Array:
    observation, action, old_log_prob, advantage, target = minibatch
    ratio = jnp.exp(log_prob_of(through(weights["actor"], observation), action) - old_log_prob)
    gain = jnp.minimum(ratio * advantage, ratio.clip(1 - args.clip, 1 + args.clip) * advantage)
    error = through(weights["critic"], observation)[:, 0] - target
    return (0.5 * error * error - gain).mean()


def adam(learner: tuple, gradients: dict, rate: jax.Array) -> tuple:
    weights, first, second, count = learner
    norm = jnp.sqrt(sum(jnp.square(x).sum() for x in jax.tree.leaves(gradients)))
    scale, count = jnp.minimum(args.max_grad_norm / norm, 1), count + 1
    first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * scale * g, first, gradients)
    second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * (scale * g) ** 2, second, gradients)
    rate = rate * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    weights = jax.tree.map(lambda w, m, v: w - rate * m / (v**0.5 + 1e-5), weights, first, second)
    return weights, first, second, count


def one_round(carry: tuple, inputs: tuple) -> tuple:
    (learner, batch), (key, rate) = carry, inputs
    for_steps, for_orders = jax.random.split(key)
    batch, steps = collect(for_steps, learner[0], batch)
    samples = samples_of(learner[0], steps)

    def update(learner: tuple, rows: jax.Array) -> tuple:
        return adam(learner, jax.grad(loss)(learner[0], [x[rows] for x in samples]), rate), None

    # `jax.random.permutation` sorts pairs, twice, which is far slower than sorting plain integers.
    row_bits = (round_size - 1).bit_length()
    ranks = jax.random.bits(for_orders, (args.epochs, round_size)) << row_bits
    orders = jnp.sort(ranks | jnp.arange(round_size, dtype=jnp.uint32)) & (2**row_bits - 1)
    minibatches = orders.reshape(args.epochs * args.minibatches, -1)
    return (jax.lax.scan(update, learner, minibatches)[0], batch), None


@jax.jit
def train(key: jax.Array) -> dict:
    for_batch, for_actor, for_critic, for_rounds = jax.random.split(key, 4)
    batch = reset_all(for_batch, args.num_envs)
    weights = {
        "actor": new_layers(for_actor, batch[0].shape[1], env.num_actions, 0.01),
        "critic": new_layers(for_critic, batch[0].shape[1], 1, 1.0),
    }
    zeros = jax.tree.map(jnp.zeros_like, weights)
    rates = args.learning_rate * (1 - jnp.arange(rounds) / rounds)
    inputs = jax.random.split(for_rounds, rounds), rates
    (learner, _), _ = jax.lax.scan(one_round, ((weights, zeros, zeros, 0.0), batch), inputs)
    return learner[0]


@jax.jit
def evaluate(key: jax.Array, weights: dict) -> tuple:
    """The mean and the spread of the greedy returns, with one instance for each episode."""

    def step(carry: tuple, key: jax.Array) -> tuple:
        observation, state, is_playing = carry
        action = through(weights["actor"], observation).argmax(-1)
        observation, state, reward, terminated, truncated, _ = step_all(key, state, action)
        return (observation, state, is_playing & ~terminated & ~truncated), reward * is_playing

    start = *reset_all(key, args.episodes), jnp.ones(args.episodes, bool)
    rewards = jax.lax.scan(step, start, jax.random.split(key, params.max_steps_in_episode))[1]
    return rewards.sum(0).mean(), rewards.sum(0).std()


keys = [jax.random.key(args.seed + offset, impl=args.generator) for offset in (0, 10_000)]
mean, spread = evaluate(keys[1], train(keys[0]))
print(f"Mean return over {args.episodes} episodes: {mean:.1f} +/- {spread:.1f}")
