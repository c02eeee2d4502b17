"""Time to compile"""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from benchmarks.timing import Row
from mindspore_envs import Actor, advantages, jit, make

ROWS, WIDTH, GAMMA, TRACE = 16, 64, 0.99, 0.95


def _seconds_to_compile(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """The first call less the second, and the result. The compiler has started beforehand."""
    jit(nn.ReLU())(1.0)
    compiled, times = jit(function), []
    for _ in range(2):
        started = time.perf_counter()
        result = compiled(*arguments)
        times.append(time.perf_counter() - started)
    return times[0] - times[1], result


def _our_advantages(reward: Tensor, done: Tensor, value: Tensor, next_value: Tensor) -> Tensor:
    steps = {"reward": reward, "done": done, "info": {"terminated": done}}
    return advantages(steps, value, next_value, GAMMA, TRACE)[0]


def _unrolled_advantages(reward: Tensor, done: Tensor, value: Tensor, next_value: Tensor) -> Tensor:
    discount = GAMMA * (1 - done.astype(ms.float32))
    error, running, rows = reward + discount * next_value - value, ops.zeros(ROWS), []
    for step in range(len(reward) - 1, -1, -1):
        running = error[step] + TRACE * discount[step] * running
        rows.append(running)
    return ops.stack(rows[::-1])


def advantage(steps: int, is_unrolled: bool) -> float:
    rng = np.random.default_rng(0)
    reward, value, next_value = map(Tensor, rng.random((3, steps, ROWS), np.float32))
    arguments = reward, Tensor(rng.random((steps, ROWS)) < 0.1), value, next_value
    function = _unrolled_advantages if is_unrolled else _our_advantages
    seconds, result = _seconds_to_compile(function, *arguments)
    np.testing.assert_allclose(result.asnumpy(), _our_advantages(*arguments).asnumpy(), atol=1e-4)
    return seconds


class _Memory(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.cell, self.last = nn.GRUCell(4, WIDTH), nn.Dense(WIDTH, 2)

    def construct(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        state = self.cell(observation, state)
        return self.last(state), state


def recurrent_gradient(steps: int, is_unrolled: bool) -> float:
    rng, network = np.random.default_rng(0), _Memory()
    with make("CartPole-v1", ROWS) as env:
        actor = Actor(network, env.action_space, state=ops.zeros(WIDTH))
    observation = Tensor(rng.random((steps, ROWS, 4), np.float32))
    choice, done = (Tensor(rng.random((steps, ROWS)) < share) for share in (0.5, 0.1))

    def ours(observation: Tensor, choice: Tensor, state: Tensor, done: Tensor) -> Tensor:
        return actor.score(observation, choice, state, done)[0].mean()

    def unrolled(observation: Tensor, choice: Tensor, state: Tensor, done: Tensor) -> Tensor:
        kept, rows = 1 - done.astype(ms.float32).expand_dims(-1), []
        for step in range(len(observation)):
            logits, state = network(observation[step], state)
            state = state * kept[step]
            rows.append(logits)
        return (ops.log_softmax(ops.stack(rows)) * ops.one_hot(choice, 2)).sum(-1).mean()

    arguments = observation, choice.astype(ms.int32), actor.initial_state(), done
    function = ms.value_and_grad(unrolled if is_unrolled else ours, None, actor.trainable_params())
    seconds, (loss, _) = _seconds_to_compile(function, *arguments)
    np.testing.assert_allclose(loss.item(), unrolled(*arguments).item(), rtol=1e-5)
    return seconds


def _milliseconds(case: Callable[[int, bool], float], steps: int, is_unrolled: bool) -> float:
    """In a fresh process, so that no case finds what another has compiled."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return 1000 * pool.submit(case, steps, is_unrolled).result()


def _rows(title: str, case: Callable[[int, bool], float], few: int, many: int) -> Iterator[Row]:
    """MindSpore unrolls a `for` loop, so that is given only the smaller number of steps."""
    short, long = (_milliseconds(case, steps, False) for steps in (few, many))
    loop = _milliseconds(case, few, True)
    yield Row(f"{title}, {few} steps", "a `for` loop", short, loop, [short / loop], "ms")
    yield Row(f"{title}, {many:,} steps", f"ours at {few}", long, short, [long / short], "ms")


def estimates() -> Iterator[Row]:
    return _rows("`advantages`", advantage, 128, 2048)


def recurrence() -> Iterator[Row]:
    return _rows("The gradient of a GRU's `score`", recurrent_gradient, 32, 128)


CASES = [estimates, recurrence]
