"""The one exporter: it converts a traced network, and makes sure that the result is the same."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from mindspore import Parameter

from mindspore_envs.bridge.export import graph_edits
from mindspore_envs.bridge.export.comparing import (
    agree,
    are_close,
    distance,
    have_one_form,
    tolerance_across_kernels,
)
from mindspore_envs.bridge.export.conversion import NotConvertible, onnx_package, to_onnx
from mindspore_envs.bridge.export.tracing import Run, Trace
from mindspore_envs.bridge.export.trials import assign, on_trial, shuffled, values_of
from mindspore_envs.core.nests import Array
from mindspore_envs.policy.network import input_name, onnx_runtime, session_of, weight_name

# It makes the error for a cause, which is a sentence.
Refusal = Callable[[str], Exception]

_IN_EVALUATION = (
    "If a layer such as Dropout or BatchNorm is the cause, call set_train(False) on it."
)
# With this many tries, a near tie all but surely falls both ways.
_NUDGES = 64
# A file for any number of rows is checked with these too.
_OTHER_ROWS = 1, 31


class CheckedExport:
    """A traced network as an ONNX model, which gave the same numbers under random weights.

    Every output is compared, and so is every tensor that a tap saw, such as the input of a head.

    Args:
        weights: The Parameters that the network may read. They are the model's `weight_name`s.
        name: What the messages call the network.
        cpu_tanh: Whether to imitate the inexact `tanh` of MindSpore's CPU.
        any_rows: Whether the model takes any number of rows, or only the trace's.
        other_rows: If given, each row's results must be the same among this many other rows.

    Attributes:
        model: Its further inputs and outputs are named after the feeds and the taps.
    """

    def __init__(
        self,
        trace: Trace,
        weights: Sequence[Parameter],
        name: str,
        refuse: Refusal,
        *,
        cpu_tanh: bool,
        any_rows: bool = False,
        other_rows: int | None = None,
    ) -> None:
        onnx_runtime()  # A missing package is not the network's fault.
        onnx_package()
        self.trace, self.weights, self._name, self._refuse = trace, weights, name, refuse
        self._rng, self._tolerance = np.random.default_rng(0), tolerance_across_kernels()
        with on_trial(weights):
            given = values_of(weights)
            self._shuffle(given)
            inputs = trace.examples(trace.rows)
            run = trace.run(inputs)
            if not agree(run.arrays, trace.run(inputs).arrays):
                raise refuse(
                    f"{name} is random, or changes as it runs. Only an Actor may draw, and nothing "
                    f"may assign to a Parameter. {_IN_EVALUATION}"
                )
            if other_rows is not None:
                self._check_rows(inputs, run, trace.examples(other_rows))
            self._convert(inputs[: trace.num_inputs], cpu_tanh, any_rows)
            self._compare(inputs)
            self._shuffle(given)
            for rows in (*(_OTHER_ROWS if any_rows else ()), trace.rows):
                self._inputs = trace.examples(rows)
                self._run = self._compare(self._inputs)
            self._trial_weights = values_of(weights)

    def gives_the_same(self) -> bool:
        """Whether the model and the network agree on an example, under the present weights."""
        got = self._exported_run(self._inputs, values_of(self.weights))
        expected = self._paired(self.trace.run(self._inputs), got)
        return agree(expected, list(got.values()), self._tolerance)

    def network_is_unchanged(self) -> bool:
        """Whether the network still gives what it gave when it was checked."""
        with self.under_trial_weights():
            return agree(self._run.arrays, self.trace.run(self._inputs).arrays)

    @contextlib.contextmanager
    def under_trial_weights(self) -> Iterator[None]:
        """Give the network, within this context, the weights with which it was checked."""
        with on_trial(self.weights):
            assign(self.weights, self._trial_weights)
            yield

    def _shuffle(self, given: list[Array]) -> None:
        pairs = zip(self.weights, given, strict=True)
        assign(self.weights, [shuffled(weight, value, self._rng) for weight, value in pairs])

    def _check_rows(self, inputs: list[Array], run: Run, others: list[Array]) -> None:
        """Refuse a network whose results for a row depend on its position or on the other rows."""
        rows, other_rows = len(inputs[0]), len(others[0])
        shared = (rows + 1) // 2
        for other, array in zip(others, inputs, strict=True):
            other[-shared:] = array[:shared]
        again = self.trace.run(others)
        for each, count in ((run, rows), (again, other_rows)):
            if any(output.shape[:1] != (count,) for output in each.outputs):
                raise self._refuse(
                    f"each tensor that {self._name} returns must have a row for each instance."
                )
        differs, is_tipped = np.zeros((2, shared), bool)
        for first, second in zip(run.arrays, again.arrays, strict=True):
            if first.size % rows or second.size * rows != first.size * other_rows:
                continue  # A tap that is not by row can only feed outputs that are.
            pair = first.reshape(rows, -1)[:shared], second.reshape(other_rows, -1)[-shared:]
            (differs if first.dtype.kind == "f" else is_tipped)[
                ~are_close(*pair, self._tolerance).all(1)
            ] = True
        # Kernels round by where a row lies, which in a large batch tips a few near ties.
        if (differs & ~is_tipped).any() or is_tipped.mean() > 10 * self._tolerance:
            raise self._refuse(
                f"{self._name} mixes rows, so its output for one instance depends on the others, "
                "or on its place. Treat each row alone; a policy can take what differs by instance "
                f"as its context. {_IN_EVALUATION}"
            )

    def _convert(self, inputs: list[Array], cpu_tanh: bool, any_rows: bool) -> None:
        trace = self.trace
        try:
            with trace.converting(), trace.flat.for_compiling() as flat:
                converted = to_onnx(flat, inputs, any_rows=any_rows, cpu_tanh=cpu_tanh)
        except NotConvertible as error:
            raise self._refuse(f"{self._name} cannot be exported to ONNX. {error}") from error
        self.model, graph = converted.model, converted.model.graph
        known = {id(weight): weight_name(at) for at, weight in enumerate(self.weights)}
        known |= {id(tap.parameter): tap.name for tap in trace.taps}
        known |= {id(feed.parameter): feed.name for feed in trace.feeds}
        if strays := [weight.name for weight in converted.weights if id(weight) not in known]:
            raise self._refuse(
                f"{self._name} reads the Parameter {strays[0]!r}, which none of its Cells holds. "
                "Make it an attribute of the Cell that uses it."
            )
        names = {weight_name(at): known[id(x)] for at, x in enumerate(converted.weights)}
        graph_edits.rename(graph, names)
        self._tap_of = {
            output: tap.name
            for tap in trace.taps
            if tap.name in names.values()
            for output in graph_edits.expose(graph, tap.name)
        }
        self._session = session_of(self.model.SerializeToString())

    def _exported_run(self, inputs: list[Array], weights: list[Array]) -> dict[str, Array]:
        trace = self.trace
        values = {input_name(at): array for at, array in enumerate(inputs[: trace.num_inputs])}
        values |= {weight_name(at): array for at, array in enumerate(weights)}
        for feed, noise in zip(trace.feeds, inputs[trace.num_inputs :], strict=True):
            values[feed.name] = noise.reshape(feed.parameter.shape)
        given = {node.name: values[node.name] for node in self._session.get_inputs()}
        names = [node.name for node in self._session.get_outputs()]
        return dict(zip(names, self._session.run(None, given), strict=True))

    def _paired(self, run: Run, got: dict[str, Array]) -> list[Array]:
        """Return the network's array for each of the model's. Taps may be dropped or reordered."""
        expected = list(run.outputs)
        for name, tap in self._tap_of.items():
            alike = [x for x in run.tapped[tap] if x.shape == got[name].shape] or run.tapped[tap]
            scores = [x.shape == got[name].shape and self._closeness(x, got[name]) for x in alike]
            expected.append(alike[np.argmax(scores)])
        return expected

    def _closeness(self, expected: Array, got: Array) -> float:
        return float(are_close(expected, got, self._tolerance).mean())

    def _compare(self, inputs: list[Array]) -> Run:
        run, weights = self.trace.run(inputs), values_of(self.weights)
        try:
            got = self._exported_run(inputs, weights)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise self._refuse(f"the ONNX export of {self._name} fails ({reason}).") from error
        expected, given = self._paired(run, got), list(got.values())
        if not have_one_form(expected, given) or not self._differ_by_rounding(
            expected, given, inputs, weights
        ):
            raise self._refuse(
                f"the ONNX export of {self._name} gives other numbers than MindSpore. "
                f"{_IN_EVALUATION} If it computes in float16, as under mixed precision, export "
                "the same network in float32."
            )
        return run

    def _differ_by_rounding(
        self, expected: list[Array], got: list[Array], inputs: list[Array], weights: list[Array]
    ) -> bool:
        """Whether rounding explains all differences between the network and the model.

        An element may be far off only if it moves that far when the inputs are rounded anew.

        That is so for a near tie between two actions, and for all that follows from it.
        """
        pairs = list(zip(expected, got, strict=True))
        are_right = [are_close(wanted, given, self._tolerance) for wanted, given in pairs]
        for _ in range(_NUDGES):
            if all(is_right.all() for is_right in are_right):
                return True
            nudged = self._exported_run(*[list(map(self._nudged, x)) for x in (inputs, weights)])
            for at, ((wanted, given), other) in enumerate(zip(pairs, nudged.values(), strict=True)):
                are_right[at] |= distance(wanted, given) <= 2 * distance(other, given)
        return False

    def _nudged(self, array: Array) -> Any:
        if array.dtype.kind != "f":
            return array
        factors = self._rng.normal(1, self._tolerance / 3, array.shape)
        return np.asarray(array * factors, array.dtype)
