"""Timing the backends that can run an environment."""

import contextlib
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import mindspore as ms

from mindspore_envs.cells.environment import Environment
from mindspore_envs.cells.rollout import Rollout
from mindspore_envs.checking import random_policy
from mindspore_envs.core.arguments import positive_number
from mindspore_envs.core.errors import EnvFailure
from mindspore_envs.core.nests import Nest, leaves
from mindspore_envs.factory import make

_BACKENDS = ("serial", "process", "compiled", "envpool")
_STEPS, _ROUNDS = 17, 5


def bench(source: str, num_envs: int, seconds: float, env_kwargs: dict[str, Any] | None) -> None:
    seconds = positive_number("seconds", seconds)
    with contextlib.ExitStack() as stack:
        runners, refusals, first = {}, {}, None
        for backend in _BACKENDS:
            try:
                env = stack.enter_context(
                    make(source, num_envs, backend=backend, env_kwargs=env_kwargs)
                )
            except (ValueError, TypeError, ImportError, AttributeError, EnvFailure) as error:
                refusals[backend] = error
                continue
            first = first or env
            if env.observation_space.shape == first.observation_space.shape:
                runners[backend] = _runner(env)
            else:
                refusals[backend] = ValueError("Its task of this name has other observations.")
        if not runners:
            raise refusals["serial"]
        # In turns, so that a busy machine treats them alike.
        rounds = [
            [_rate(run, seconds / _ROUNDS) for run in runners.values()] for _ in range(_ROUNDS)
        ]
    medians = [num_envs * statistics.median(rates) for rates in zip(*rounds, strict=True)]
    rates = dict(zip(runners, medians, strict=True))
    print(f"{num_envs} instances in a compiled rollout with random actions:")
    for backend in _BACKENDS:
        if backend in rates:
            print(f"  {backend:9}{rates[backend]:>13,.0f} steps/s")
        else:
            print(f"  {backend:9}does not apply: {str(refusals[backend]).split('. ')[0]}")
    best = max(rates, key=rates.__getitem__)
    more = f", env_kwargs={env_kwargs}" if env_kwargs else ""
    print(f'\nmake({json.dumps(source)}, {num_envs}, backend="{best}"{more})')


def _runner(env: Environment) -> Callable[[], None]:
    rollout = Rollout(env, random_policy(env), _STEPS, keep=[])

    def advance(observation: Nest) -> Nest:
        return rollout(observation)[0]

    advance.__name__ += str(id(env))  # MindSpore warns when it compiles one name twice.
    compiled, observation = ms.jit(advance), env.reset()

    def run() -> None:
        nonlocal observation
        observation = compiled(ms.mutable(observation))
        leaves(observation)[0].asnumpy()

    run()
    return run


def _rate(run: Callable[[], None], seconds: float) -> float:
    calls, started = 0, time.perf_counter()
    while not calls or time.perf_counter() - started < seconds:
        run()
        calls += 1
    return calls * _STEPS / (time.perf_counter() - started)
