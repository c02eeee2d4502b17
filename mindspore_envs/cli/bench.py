"""Timing the backends that can run an environment, and both kinds of inference on each."""

import contextlib
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import mindspore as ms
from mindspore import Tensor, nn

from mindspore_envs.cells.environment import Environment
from mindspore_envs.cells.policy.actor import Actor
from mindspore_envs.cells.policy.rollout import Rollout
from mindspore_envs.cells.spaces.space import Space
from mindspore_envs.checking import random_policy
from mindspore_envs.cli.script import HIDDEN, make_lines, rollout_lines
from mindspore_envs.core.arguments import positive_number
from mindspore_envs.core.errors import EnvFailure
from mindspore_envs.core.nests import Nest, leaves
from mindspore_envs.factory import make

_BACKENDS = ("serial", "process", "compiled", "envpool")
_INFERENCES = ("graph", "host")
_RANDOM_STEPS, _ROUNDS = 17, 5
# An actor's rollout is as long as training's, unless its observations would pass this many values.
_ACTOR_STEPS, _FEWEST_STEPS, _MOST_VALUES = 128, 8, 2**24
_compilations = itertools.count()

# A backend, and "random" or a kind of inference.
_Case = tuple[str, str]


def bench(source: str, num_envs: int, seconds: float, env_kwargs: dict[str, Any] | None) -> None:
    seconds = positive_number("seconds", seconds)
    with contextlib.ExitStack() as stack:
        envs, refusals = _open(stack, source, num_envs, env_kwargs)
        space = next(iter(envs.values())).observation_space
        num_steps = max(_FEWEST_STEPS, min(_ACTOR_STEPS, _MOST_VALUES // (num_envs * space.size)))
        timers = {backend: _Timer(env, num_steps) for backend, env in envs.items()}
        # In turns, so that a busy machine treats them alike.
        rounds = [
            {
                (backend, kind): rate
                for backend, timer in timers.items()
                for kind, rate in timer.rates(seconds / _ROUNDS).items()
            }
            for _ in range(_ROUNDS)
        ]
    rates = {case: statistics.median(each[case] for each in rounds) for case in rounds[0]}
    print(f"{num_envs} instances in a compiled rollout with random actions:")
    for backend in _BACKENDS:
        if backend in envs:
            print(f"  {backend:9}{rates[backend, 'random']:>13,.0f} steps/s")
        else:
            print(f"  {backend:9}does not apply: {str(refusals[backend]).split('. ')[0]}")
    with_actor = {case: rate for case, rate in rates.items() if case[1] != "random"}
    _print_actors(with_actor, timers, num_steps)
    backend, inference = max(with_actor or rates, key=rates.__getitem__)
    arguments = (source, num_envs, backend, env_kwargs)
    lines = (
        rollout_lines(*arguments, _is_vector(space), num_steps, inference)
        if with_actor
        else make_lines(*arguments)
    )
    print(f"\nThe fastest, to paste into a script:\n\n{lines}")


def _open(
    stack: contextlib.ExitStack, source: str, num_envs: int, env_kwargs: dict[str, Any] | None
) -> tuple[dict[str, Environment], dict[str, Exception]]:
    envs: dict[str, Environment] = {}
    refusals: dict[str, Exception] = {}
    for backend in _BACKENDS:
        try:
            env = stack.enter_context(
                make(source, num_envs, backend=backend, env_kwargs=env_kwargs)
            )
        except (ValueError, TypeError, ImportError, AttributeError, EnvFailure) as error:
            refusals[backend] = error
            continue
        if env.observation_space.shape == next(iter(envs.values()), env).observation_space.shape:
            envs[backend] = env
        else:
            refusals[backend] = ValueError("Its task of this name has other observations.")
    if not envs:
        raise refusals["serial"]
    return envs, refusals


def _print_actors(rates: dict[_Case, float], timers: dict[str, "_Timer"], num_steps: int) -> None:
    print(f"\nWith an Actor of two hidden layers of {HIDDEN}, in rollouts of {num_steps} steps:")
    if rates:
        print(f"  {'inference':9}" + "".join(f"{kind:>13}" for kind in _INFERENCES))
        for backend in timers:
            found = [rates.get((backend, kind)) for kind in _INFERENCES]
            cells = "".join(f"{rate:>13,.0f}" if rate else f"{'-':>13}" for rate in found)
            print(f"  {backend:9}{cells} steps/s")
    problems = [problem for timer in timers.values() for problem in timer.problems]
    for problem in dict.fromkeys(problems):
        print(f"  {problem}")


class _Timer:
    """Times one environment's rollouts.

    Each rollout goes on from the last one's observation, which holds any action mask.
    """

    def __init__(self, env: Environment, num_steps: int) -> None:
        self._env, self._observation = env, env.reset()
        self._runs: dict[str, tuple[Callable[[Nest], Nest], int]] = {}
        self.problems: list[str] = []
        self._add("random", Rollout(env, random_policy(env), _RANDOM_STEPS, keep=[]))
        try:
            actor = Actor(_network(env), env.action_space)
            actor(self._observation)
        except (ValueError, TypeError) as error:
            self.problems.append(f"Not timed, as no Actor suits these spaces: {error}")
            return
        for inference in _INFERENCES:
            try:
                self._add(inference, Rollout(env, actor, num_steps, [], inference))
            except (ValueError, ImportError) as error:
                self.problems.append(f'inference="{inference}" was not timed: {error}')
                self._observation = env.reset()

    def _add(self, kind: str, rollout: Rollout) -> None:
        def advance(observation: Nest) -> Nest:
            return rollout(observation)[0]

        # MindSpore warns when it compiles one name twice.
        advance.__name__ += str(next(_compilations))
        self._run(compiled := ms.jit(advance))
        self._runs[kind] = compiled, rollout.num_steps * self._env.num_envs

    def _run(self, compiled: Callable[[Nest], Nest]) -> None:
        self._observation = compiled(ms.mutable(self._observation))
        leaves(self._observation)[0].asnumpy()

    def rates(self, seconds: float) -> dict[str, float]:
        """Return each rollout's steps a second. The rollouts share the `seconds` between them."""
        rates = {}
        for kind, (compiled, steps) in self._runs.items():
            calls, started = 0, time.perf_counter()
            while not calls or time.perf_counter() - started < seconds / len(self._runs):
                self._run(compiled)
                calls += 1
            rates[kind] = calls * steps / (time.perf_counter() - started)
        return rates


class _Features(nn.Cell):
    def __init__(self, space: Space) -> None:
        super().__init__()
        self.space = space

    def construct(self, observation: Nest) -> Tensor:
        return self.space.flatten(observation)


def _is_vector(space: Space) -> bool:
    """Return whether a Dense layer can take the observation as it is."""
    return space.feature_shape == (space.size,) and space.ms_dtype == ms.float32


def _network(env: Environment) -> nn.Cell:
    """Build the network that is timed, which is the one that `rollout_lines` prints."""
    space = env.observation_space
    hidden = [nn.Dense(space.size, HIDDEN), nn.Tanh(), nn.Dense(HIDDEN, HIDDEN), nn.Tanh()]
    layers = [*hidden, nn.Dense(HIDDEN, env.action_space.num_values)]
    return nn.SequentialCell(layers if _is_vector(space) else [_Features(space), *layers])
