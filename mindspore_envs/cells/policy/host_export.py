"""Exporting a policy and its environment's hooks, for one form of state and context."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from mindspore import Parameter, Tensor, nn

from mindspore_envs.bridge.export.check import CheckedExport
from mindspore_envs.bridge.export.comparing import is_on_cpu
from mindspore_envs.bridge.export.models import ModelBuilder
from mindspore_envs.bridge.export.tracing import Trace, traced
from mindspore_envs.bridge.export.watch import Watch
from mindspore_envs.bridge.outline import Tensors
from mindspore_envs.cells.environment import wiring_of
from mindspore_envs.cells.heads.library import is_stock
from mindspore_envs.cells.heads.parts import total
from mindspore_envs.cells.policy.actor import Actor, internals_of, is_lone_actor
from mindspore_envs.cells.policy.examples import Examples, examples_of
from mindspore_envs.cells.policy.step import Deciding, ObservationHook, RewardHook, observing
from mindspore_envs.cells.wrappers.chain import overrides
from mindspore_envs.cells.wrappers.rescale_action import RescaleAction
from mindspore_envs.core.nests import Array, Nest, blank, leaves, map_leaves
from mindspore_envs.policy.hooks import Hook
from mindspore_envs.policy.loop import block_of
from mindspore_envs.policy.machine.c_api import c_api
from mindspore_envs.policy.network import input_name, output_name
from mindspore_envs.policy.step import Draw, ExportedStep, Scoring
from mindspore_envs.transforms.base import Transform

# A large network runs twice as fast with its weights as constants, which takes a few runs' time at
# the start of each rollout.
_WEIGHTS_FOR_CONSTANTS, _STEPS_FOR_CONSTANTS = 200_000, 16
_HOOK_ROWS = 5
# The prefix of the ports' names in the export of the wrappers' observations.
_RAW = "raw/"


def refusal(cause: str) -> ValueError:
    """Return the error that says why host inference cannot be used."""
    return ValueError(
        f'inference="host" cannot be used: {cause} Use inference="graph", which runs any policy.'
    )


class _Piece(NamedTuple):
    """One Cell to export: its trace, its name in error messages, and its Parameters."""

    trace: Trace
    name: str
    weights: list[Parameter]


def _piece(network: nn.Cell, arguments: Any, rows: int, name: str) -> _Piece:
    """Trace a Cell. Its weights leave out the Actors' streams, since noise is an input."""
    trace = traced(network, arguments, rows)
    streams = [cell.stream for cell in trace.cells if isinstance(cell, Actor)]
    return _Piece(trace, name, trace.weights(leaving_out=streams))


def _is_large(piece: _Piece) -> bool:
    return sum(weight.size for weight in piece.weights) > _WEIGHTS_FOR_CONSTANTS


class _LogProbs(nn.Cell):
    """A Cell that computes the log-probability of an Actor's choices from its heads' inputs."""

    def __init__(self, actor: Actor) -> None:
        super().__init__(auto_prefix=False)
        self._parts = internals_of(actor).parts
        for at, part in enumerate(self._parts):
            setattr(self, f"head_{at}", part.head)

    def construct(self, outputs: Tensors, masks: tuple[Any, ...], choices: Tensors) -> Tensor:
        parts = self._parts
        return total(
            [parts[at].log_prob(outputs[at], masks[at], choices[at]) for at in range(len(parts))]
        )


class HostExport:
    """Traces a policy and its environment's hooks to learn their shapes. `convert` exports them.

    Building it compiles nothing, so it can be built while a graph compiles.

    Args:
        layers: The environment and all that it wraps, the outermost first.
        row: One instance's state and context, as nests of blanks or `None`.

    Attributes:
        cells: Every Cell of the policy and of the hooks.
        streams: The `stream` Parameter of each Actor that draws.
        transforms: The library's transforms and the users' hooks, the innermost first.
        decided: Blanks for what is recorded of one instance's decision.
        reward: A blank for one instance's reward after all hooks.
        weights: The Parameters that a rollout reads, as `collector.Weights` has them.
    """

    def __init__(
        self, policy: Any, layers: list[Any], num_steps: int, row: tuple[Nest, Nest]
    ) -> None:
        env, self._engine = layers[0], _driver_of(layers).engine
        self._layers, self._num_steps = layers, num_steps
        self._lone: Any = policy if is_lone_actor(policy) else None
        self._strips_rows = not env.batched and not self._lone
        deciding = Deciding(policy, layers, "log_prob" if self._lone else "", self._strips_rows)
        examples = examples_of(env)

        def arguments(rows: int) -> Nest:
            return examples.observation(rows), *[examples.nest_like(x, (rows,)) for x in row]

        self._deciding = self._trace_deciding(deciding, arguments)
        self._rows = self._deciding.trace.rows
        self._num_shown = len(leaves(examples.observation(1)))
        self._check_results(row[0])
        self._find_draws(examples.agents)
        self._observing = self._trace_observing()
        self._scoring = self._trace_scoring()
        self._trace_hooks()
        stepping = [piece for piece in (self._deciding, self._observing, self._scoring) if piece]
        pieces = [*stepping, *self._hooks.values()]
        self.cells = list({id(x): x for piece in pieces for x in piece.trace.cells}.values())
        self.weights = (
            tuple(weight for piece in stepping for weight in piece.weights),
            tuple(tuple(piece.weights) for piece in self._hooks.values()),
            tuple(self._settings),
        )
        first = self._deciding.trace.first.outputs
        self.decided = map_leaves(lambda at: _row_like(first[at]), self._recorded())
        if self._lone:
            self.decided["log_prob"] = blank(examples.agents, np.float32)

    def _trace_deciding(self, deciding: Deciding, arguments: Any) -> _Piece:
        """Trace the policy for as many rows as each copy of it is to take."""
        most, fewest = self._engine.largest_share, self._engine.finest_share(self._num_steps)
        if fewest < most and c_api():
            # Tracing fails if the policy takes only the whole batch. A large policy is faster when
            # threads share the work of its layers than when they divide its rows.
            with contextlib.suppress(Exception):
                piece = _piece(deciding, arguments, fewest, "the policy")
                if not _is_large(piece):
                    return piece
        return _piece(deciding, arguments, most, "the policy")

    def _recorded(self) -> dict[str, Nest]:
        """Return the indices of the outputs that a trajectory stores: `action` and `extras`."""
        _, action, _, extras = self._deciding.trace.result
        return {"action": action, "extras": extras}

    def _check_results(self, row_state: Nest) -> None:
        trace, rows = self._deciding.trace, self._rows
        given, action, state, extras = trace.result
        outputs = trace.first.outputs
        results = leaves((action, extras) if row_state is None else (action, extras, state))
        if len(results) + len(leaves(given)) != len(outputs):
            raise refusal("the policy must return only tensors, and nests of them.")
        if any(output.shape[:1] != (rows,) for output in outputs):
            raise refusal("each tensor that the policy returns must have a row for each instance.")
        layout = _driver_of(self._layers).spec.action
        layout.check_form(layout.join(outputs[at] for at in leaves(given)), (rows,))
        if row_state is not None:
            took = map_leaves(_described, row_state)
            gave = map_leaves(lambda at: _described(_row_like(outputs[at])), state)
            if took != gave:
                raise ValueError(
                    "A recurrent policy must return a state with the keys, shapes and dtypes that "
                    f"it was given: for each instance it took {took} and gave {gave}."
                )

    def _find_draws(self, agents: tuple[int, ...]) -> None:
        """List a `Draw` for each part of the action of each Actor that drew in the trace."""
        trace, rows = self._deciding.trace, self._rows
        probes = [probe for probe in trace.probes.values() if probe.feeds]
        self.streams = tuple(probe.actor.stream for probe in probes)
        self._draws: list[Draw] = []
        self._settings: list[tuple[Parameter, ...]] = []
        for stream, probe in enumerate(probes):
            batch_shape, *again = probe.feeds[0].batch_shapes
            if again:
                raise refusal(
                    "the policy draws from one Actor more than once in a step. Call it once, on "
                    "all rows together, or build a second Actor round the same network."
                )
            if self._lone and batch_shape != (rows, *agents):
                raise ValueError(
                    f"The network must give a vector for each row of {(rows, *agents)}, and its "
                    f"leading axes are {batch_shape}."
                )
            if not self._strips_rows and (*batch_shape, 1)[0] % rows:
                raise refusal(
                    "the policy calls an Actor on rows that do not begin with the instances. Call "
                    "it on all instances, and choose among the results by a context."
                )
            each = int(np.prod(batch_shape)) // rows
            taps = zip(probe.parts, probe.feeds, probe.output_taps, probe.mask_taps, strict=True)
            for part, feed, output, mask in taps:
                ports = feed.name, f"{output.name}.0", f"{mask.name}.0" if mask.seen else None
                self._draws.append(Draw(part.spec, stream, each, *ports))
                self._settings.append(part.settings)

    def _trace_observing(self) -> _Piece | None:
        """Trace what the wrappers do to an observation, or return `None` if they do nothing."""
        cell, examples = observing(self._layers[:-1]), examples_of(self._layers[-1])
        stacks = [row for each in cell.stacks for row in each.values()]

        def arguments(rows: int) -> Nest:
            frames = tuple(examples.like(row, (rows,)) for row in stacks)
            started = examples.like(blank((), bool), (rows,)) if frames else None
            return examples.observation(rows), frames, started

        if cell.inner is None:
            return None
        return _piece(cell, arguments, self._rows, "the wrappers' observation")

    def _trace_scoring(self) -> _Piece | None:
        """Trace a lone Actor's log-probabilities, or return `None` for any other policy.

        They would slow each step by a fifth, so they are computed for a block of steps at once.
        """
        if not self._lone:
            return None
        trace, examples = self._deciding.trace, examples_of(self._layers[0])
        shown = {f"{name}.0": seen[0] for name, seen in trace.first.tapped.items() if seen}
        choices = leaves(trace.result[3]["choice"])
        shown |= {output_name(at): trace.first.outputs[at] for at in choices}
        self._scored = (
            tuple(draw.output for draw in self._draws),
            tuple(draw.mask for draw in self._draws),
            tuple(map(output_name, choices)),
        )

        def arguments(rows: int) -> Nest:
            def example(name: str | None) -> Array | None:
                return examples.like(_row_like(shown[name]), (rows,)) if name else None

            return map_leaves(example, self._scored)

        rows = self._rows * block_of(self._num_steps, self._rows, self._draws)
        return _piece(_LogProbs(self._lone), arguments, rows, "the head's score")

    def _trace_hooks(self) -> None:
        """Trace the wrappers' `observation` and `reward` hooks, and list all the transforms."""
        self.transforms: list[Transform] = []
        self._hooks: dict[Hook, _Piece] = {}
        self.reward = _driver_of(self._layers).spec.reward.blank(())
        for cell in reversed(self._layers[:-1]):
            if transform := wiring_of(cell).transform:
                self.transforms.append(transform)
            examples = examples_of(cell.env)
            if overrides(cell, "observation"):
                self._add_hook(ObservationHook(cell), "observation", examples.observation)
            if overrides(cell, "reward"):
                rewards = functools.partial(_rewards, examples, self.reward)
                trace = self._add_hook(RewardHook(cell), "reward", rewards)
                self.reward = _row_like(trace.first.outputs[0])

    def _add_hook(self, network: Any, kind: str, example: Any) -> Trace:
        name, hook = f"{type(network.cell).__name__}.{kind}", Hook(kind, network.cell.batched)
        self._hooks[hook] = _piece(network, lambda rows: (example(rows),), _HOOK_ROWS, name)
        if not self._hooks[hook].trace.first.outputs:
            raise ValueError(
                f"{name} must return tensors, and a NumPy function gives an array. Write it with "
                "MindSpore's operators, such as ops.clip, or as a Gymnasium wrapper."
            )
        self.transforms.append(hook)
        return self._hooks[hook].trace

    def convert(self, watch: Watch) -> ExportedStep:
        """Export and check every piece, load the hooks, and give `watch` what it is to compare."""
        rows, engine = self._rows, self._engine
        # Imitating the CPU's inexact tanh triples a small network's time. Without it, only a
        # Gaussian, whose deviation magnifies the difference, would be far from `score`.
        is_rough = engine.steps_are_cheap and self._layers[0].action_space.is_discrete

        def exported(piece: _Piece, **options: Any) -> CheckedExport:
            cpu_tanh = is_on_cpu() and not is_rough
            export = CheckedExport(
                piece.trace, piece.weights, piece.name, refusal, cpu_tanh=cpu_tanh, **options
            )
            watch.add(export)
            return export

        for hook, piece in self._hooks.items():
            export = exported(piece, any_rows=True, other_rows=_HOOK_ROWS + 1)
            hook.load(export.model.SerializeToString())
        # A policy that is only ever given the whole batch need take no other number of rows.
        other_rows = None if self._strips_rows else rows + (rows < engine.size or rows == 1)
        builder = ModelBuilder(exported(self._deciding, other_rows=other_rows), self._draws)
        if self._observing:
            builder.put_before(exported(self._observing), _RAW, self._num_shown)
        model = builder.model(_is_large(self._deciding) and self._num_steps >= _STEPS_FOR_CONSTANTS)
        scoring = None
        if self._scoring:
            sources = [name for name in leaves(self._scored) if name]
            scoring = Scoring(
                ModelBuilder(exported(self._scoring), ()).model(False),
                self._scoring.trace.rows // rows,
                {input_name(at): source for at, source in enumerate(sources)},
                output_name(0),
            )
        return ExportedStep(model, scoring=scoring, draws=self._draws, **self._ports())

    def _ports(self) -> dict[str, Any]:
        """Return the fields of `ExportedStep` that say what each of the model's ports is for."""
        given, _, state, _ = self._deciding.trace.result
        start = [input_name(at) for at in range(self._deciding.trace.num_inputs)]
        following = [] if state is None else map(output_name, leaves(state))
        raw, frames, started = start[: self._num_shown], [], None
        if self._observing:
            raw = [_RAW + input_name(at) for at in range(self._observing.trace.num_inputs)]
            if stacks := [_RAW + output_name(at) for at in self._observing.trace.result[1]]:
                started = raw.pop()
                raw, frames = (
                    raw[: -len(stacks)],
                    list(zip(raw[-len(stacks) :], stacks, strict=True)),
                )
        hooked = [cell for cell in self._layers[:-1] if overrides(cell, "action")]
        return {
            "start": start + [name for name, _ in frames],
            "raw": raw,
            "state": list(zip(start[self._num_shown :], following, strict=False)),
            "frames": frames,
            "started": started,
            "given": list(map(output_name, leaves(given))),
            "recorded": map_leaves(output_name, self._recorded()),
            "is_stock": bool(self._lone)
            and all(is_stock(part.head) for part in internals_of(self._lone).parts)
            and all(type(cell) is RescaleAction for cell in hooked),
        }


def _driver_of(layers: Sequence[Any]) -> Any:
    return wiring_of(layers[-1]).driver


def _rewards(examples: Examples, row: Array, rows: int) -> Array:
    """Return example rewards on both sides of 1 and -1, where hooks often clip."""
    return 3 * examples.like(row, (rows,))


def _row_like(array: Array) -> Array:
    return blank(array.shape[1:], array.dtype)


def _described(row: Array) -> str:
    return f"{row.dtype} of shape {row.shape}"
