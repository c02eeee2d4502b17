"""What a call costs above MindSpore's own"""

from collections.abc import Callable, Iterator
from typing import Any

import mindspore as ms
from mindspore import Tensor, nn

from benchmarks.timing import Contender, Row, compare
from mindspore_envs import (
    Actor,
    Environment,
    ObsNormEnv,
    RewardNormEnv,
    Rollout,
    evaluate,
    jit,
    make,
)

STEPS, SIZE = 128, 64


def _cartpoles(size: int = SIZE) -> Environment:
    return make("CartPole-v1", size, backend="compiled", seed=0)


def _normalized() -> Environment:
    return RewardNormEnv(ObsNormEnv(_cartpoles()))


def network(inputs: int = 4, outputs: int = 2) -> nn.Cell:
    ms.set_seed(0)
    hidden = nn.Dense(inputs, 64), nn.Tanh(), nn.Dense(64, 64), nn.Tanh()
    return nn.SequentialCell(*hidden, nn.Dense(64, outputs))


def _rollouts(env: Environment, policy: Any, inference: str = "graph") -> Contender:
    rollout, latest = jit(Rollout(env, policy, STEPS, inference=inference)), [env.reset()]

    def run() -> int:
        latest[0] = rollout(latest[0])[0]
        return STEPS * env.num_envs

    return run


def _repeated(call: Callable[[], Any], steps_each: int) -> Contender:
    return lambda: len([call() for _ in range(8)]) * steps_each


def graph_rollouts() -> Iterator[Row]:
    layers = network()

    def largest(observation: Tensor) -> Tensor:
        return layers(observation).argmax(-1)

    plain, normalized = (
        _rollouts(env, Actor(layers, env.action_space)) for env in (_cartpoles(), _normalized())
    )
    bare = {"the bare network and `argmax`": _rollouts(_cartpoles(), largest)}
    yield from compare(f"Graph Rollout with an Actor, {SIZE} CartPole", plain, bare)
    yield from compare("The same behind both normalisers", normalized, {"ours without them": plain})


def normalized_steps() -> Iterator[Row]:
    def eager_loop(env: Environment) -> Contender:
        actions = [env.action_space.sample() for _ in range(32)]
        env.reset()
        return lambda: len([env.step(action) for action in actions]) * env.num_envs

    def graph_loop(env: Environment) -> Contender:
        action = env.action_space.sample()
        env.reset()

        @jit
        def loop(left: Tensor) -> Tensor:
            while left > 0:
                env.step(action)
                left = left - 1
            return left

        return lambda: (STEPS - loop(Tensor(STEPS)).item()) * env.num_envs

    for name, loop in [("`step` in a graph's `while`", graph_loop), ("Eager `step`", eager_loop)]:
        peers = {"ours without them": loop(_cartpoles())}
        yield from compare(f"{name} behind both normalisers", loop(_normalized()), peers)


def eager_actors() -> Iterator[Row]:
    def rows_for(env_id: str, size: int) -> list[Row]:
        env = make(env_id, size, backend="compiled", seed=0)
        observation = env.reset()
        layers = network(env.observation_space.size, env.action_space.num_values)
        actor = Actor(layers, env.action_space)
        for _ in range(32):  # The figure is that of a long loop.
            actor(observation)
        ours = _repeated(lambda: actor(observation)[0].asnumpy(), size)
        bare = _repeated(lambda: layers(observation).asnumpy(), size)
        work = f"Eager Actor, {size} {env_id.partition('-')[0]}"
        return compare(work, ours, {"its network and one `asnumpy`": bare})

    for case in [("CartPole-v1", 8), ("CartPole-v1", SIZE), ("Pendulum-v1", 8)]:
        yield from rows_for(*case)


def evaluation() -> Iterator[Row]:
    """Only the steps of the episodes that are scored count as `evaluate`'s work."""
    env = make("Pendulum-v1", SIZE, backend="compiled", seed=0)
    actor = Actor(network(3, 1), env.action_space)
    other = make("Pendulum-v1", SIZE, backend="compiled", seed=0)
    peers = {"a host Rollout": _rollouts(other, actor, "host")}

    def scoring(policy: Any, **options: Any) -> Contender:
        return lambda: int(evaluate(env, policy, 2 * SIZE, **options).lengths.sum())

    work = f"`evaluate`, {SIZE} Pendulum"
    yield from compare(f"{work}, host inference", scoring(actor.greedy, inference="host"), peers)
    yield from compare(f"{work}, a policy under `jit`", scoring(jit(actor.greedy)), peers)


CASES = [graph_rollouts, normalized_steps, eager_actors, evaluation]
