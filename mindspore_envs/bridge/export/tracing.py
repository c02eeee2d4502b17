"""Running a network eagerly on examples, with probes that reach into it.

An export has only the inputs and outputs of the outermost Cell. A Cell deep inside can take a
further input through a `Feed`, and show a tensor through a `Tap`. In the compiled graph each is a
Parameter, which `graph_edits.py` then turns into an input or an output.
"""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from mindspore_envs.bridge.export.flat import FlatNetwork, arrays_in, cells_of, flattened
from mindspore_envs.bridge.export.trials import on_trial
from mindspore_envs.bridge.outline import compiling, put_together, take_apart
from mindspore_envs.core.nests import Array, Nest
from mindspore_envs.policy.noise import Noise
from mindspore_envs.spaces.field import Shape

# Random inputs with a given number of rows.
Examples = Callable[[int], list[Array]]

_JIT = "MS_JIT"
_numbers = itertools.count()
# The trace that is running or being converted, and in the first case its thread.
_active: list[tuple["Trace", int | None]] = []


def _placeholder(shape: Shape, dtype: Any) -> Parameter:
    return Parameter(Tensor(np.zeros(shape, dtype)), f"probe {next(_numbers)}", False)


@ms.jit_class
class Tap:
    """A probe that passes on a float32 or a bool tensor, and exposes its value.

    `seen` has the values of the last eager run.
    """

    def __init__(self, name: str, dtype: Any) -> None:
        self.name, self.parameter = name, _placeholder((), dtype)
        self.seen: list[Array] = []

    def __call__(self, x: Tensor) -> Tensor:
        if compiling():
            return ops.logical_or(x, self.parameter) if x.dtype == ms.bool_ else x + self.parameter
        self.seen.append(x.asnumpy().copy())
        return x


@ms.jit_class
class Feed:
    """A probe that gives the network noise, which becomes an input of the export.

    `batch_shapes` has the leading axes that each call of the last run asked for.
    """

    def __init__(self, name: str, noise: Noise) -> None:
        self.name, self.noise = name, noise
        self.batch_shapes: list[Shape] = []
        self.values = np.zeros(0, np.float32)
        self.parameter: Parameter

    def __call__(self, batch_shape: Shape) -> Tensor:
        if compiling():
            return self.parameter
        self.batch_shapes.append(batch_shape)
        shape = batch_shape + self.noise.shape
        # In the first run, nobody knows yet how many numbers it takes.
        fits = self.values.size == np.prod(shape)
        return Tensor(self.values.reshape(shape) if fits else np.full(shape, 0.5, np.float32))


class Run(NamedTuple):
    """What a network gave, and what each of its taps saw."""

    outputs: list[Array]
    tapped: dict[str, list[Array]]

    @property
    def arrays(self) -> list[Array]:
        return [*self.outputs, *itertools.chain(*self.tapped.values())]


class Trace:
    """A network, and what one eager run on `rows` rows has shown of it.

    Attributes:
        cells: Every Cell that it holds or called.
        held: Cells that its probes add to those.
        probes: What `probe_of` has built in it, by key.
        first: That run.
        result: The nest that it returned, with the number of an output in place of each tensor.
    """

    def __init__(self, flat: FlatNetwork, examples: Examples, rows: int) -> None:
        self.flat, self.rows, self._examples = flat, rows, examples
        self.probes: dict[Any, Any] = {}
        self.taps: list[Tap] = []
        self.feeds: list[Feed] = []
        self.held: list[nn.Cell] = []
        inputs = examples(rows)
        with _noting_cells(flat) as called, self._running():
            outline, outputs = take_apart(flat.nest(*map(Tensor, inputs)))
        self.cells = cells_of(*called, *self.held)
        self.num_inputs, self.first = len(inputs), self._run_of(outputs)
        self.result: Nest = put_together(outline, range(len(outputs)))
        self.noise_shapes = [feed.batch_shapes for feed in self.feeds]
        self._draws = itertools.count()

    def weights(self, leaving_out: Sequence[Parameter]) -> list[Parameter]:
        """Return the Parameters of its Cells."""
        found = {id(x): x for cell in self.cells for x in cell.get_parameters(expand=False)}
        return [x for x in found.values() if not any(x is other for other in leaving_out)]

    def tap(self, dtype: Any) -> Tap:
        self.taps.append(Tap(f"tap{len(self.taps)}", dtype))
        return self.taps[-1]

    def feed(self, noise: Noise) -> Feed:
        self.feeds.append(Feed(f"noise{len(self.feeds)}", noise))
        return self.feeds[-1]

    def examples(self, rows: int) -> list[Array]:
        """Return random inputs and then each feed's noise, all with a first axis of `rows`."""
        arrays = self._examples(rows)
        for feed, (batch_shape,) in zip(self.feeds, self.noise_shapes, strict=True):
            each = int(np.prod(batch_shape)) // self.rows
            noise = feed.noise.draw(next(self._draws), range(1), range(rows * each))
            arrays.append(noise.reshape(rows, each, *feed.noise.shape))
        return arrays

    def run(self, arrays: Sequence[Array]) -> Run:
        """Run it eagerly on what `examples` gave."""
        for feed, values in zip(self.feeds, arrays[self.num_inputs :], strict=True):
            feed.values, feed.batch_shapes = values, []
        for tap in self.taps:
            tap.seen = []
        with self._running():
            return self._run_of(self.flat(*map(Tensor, arrays[: self.num_inputs])))

    def _run_of(self, outputs: Sequence[Tensor]) -> Run:
        arrays = [output.asnumpy().copy() for output in outputs]
        return Run(arrays, {tap.name: tap.seen for tap in self.taps})

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        """Make this trace active within a context, in which everything runs eagerly.

        That holds in GRAPH_MODE too, since the caller may be in the midst of compiling.
        """
        before = os.environ.get(_JIT, "1")
        os.environ[_JIT] = "0"
        try:
            with self._active_on(threading.get_ident()):
                yield
        finally:
            del os.environ[_JIT]
            if before != "1":
                os.environ[_JIT] = before

    def converting(self) -> contextlib.AbstractContextManager[None]:
        """Return a context in which the compiler finds the probes."""
        for feed, (batch_shape,) in zip(self.feeds, self.noise_shapes, strict=True):
            feed.parameter = _placeholder(batch_shape + feed.noise.shape, np.float32)
        return self._active_on(None)

    @contextlib.contextmanager
    def _active_on(self, thread: int | None) -> Iterator[None]:
        _active.append((self, thread))
        try:
            yield
        finally:
            _active.remove((self, thread))


def traced(network: nn.Cell, arguments: Callable[[int], Nest], rows: int) -> Trace:
    """Trace a network of nests. `arguments` gives a random tuple of nests of arrays."""
    return Trace(flattened(network, arguments(1)), lambda count: arrays_in(arguments(count)), rows)


def probe_of(key: Any, build: Callable[[Trace], Any]) -> Any:
    """Return the probe under `key` in the eager trace that this thread runs, or `None`."""
    for trace, thread in _active:
        if thread == threading.get_ident():
            if key not in trace.probes:
                trace.probes[key] = build(trace)
            return trace.probes[key]
    return None


@ops.constexpr(check=False, reuse_result=False)
def compiled_probe_of(key: Any) -> Any:
    """Return the probe under `key` in the trace that is being converted, or `None`."""
    return next((trace.probes.get(key) for trace, thread in _active if thread is None), None)


@contextlib.contextmanager
def _noting_cells(network: nn.Cell) -> Iterator[list[nn.Cell]]:
    """Collect the Cells that this thread calls, which may be in a plain list or in a closure.

    What the calls do to their Parameters, as BatchNorm's do in training, is undone.
    """
    known: list[nn.Cell] = []
    call, thread = nn.Cell.__call__, threading.get_ident()

    def note(cell: nn.Cell) -> None:
        known.extend(cells_of(cell))
        undoing.enter_context(on_trial(list(cell.get_parameters())))

    @functools.wraps(call)
    def noted(cell: nn.Cell, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() == thread and cell not in known:
            note(cell)
        return call(cell, *args, **kwargs)

    with contextlib.ExitStack() as undoing:
        note(network)
        nn.Cell.__call__ = noted
        undoing.callback(setattr, nn.Cell, "__call__", call)
        yield known
