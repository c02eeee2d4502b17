"""A rollout as one operator: the policy is exported, and runs beside the instances."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import mindspore as ms
from mindspore import ops

from mindspore_envs.bridge.export.watch import Watch
from mindspore_envs.bridge.outline import (
    Outline,
    Tensors,
    compiling,
    forms_in,
    put_together,
    take_apart,
)
from mindspore_envs.bridge.patches import afterwards, for_host_inference
from mindspore_envs.bridge.ranks import rank
from mindspore_envs.bridge.stateful import StatefulFunction
from mindspore_envs.bridge.tensors import NP_DTYPES, as_variable, to_tensors
from mindspore_envs.cells.environment import Environment, wiring_of
from mindspore_envs.cells.policy.actor import Actor, internals_of, is_lone_actor
from mindspore_envs.cells.policy.calling import check_acts_in, ordered_like
from mindspore_envs.cells.policy.examples import examples_of
from mindspore_envs.cells.policy.host_export import HostExport, refusal
from mindspore_envs.cells.policy.members import arguments_of, ready_for_graphs
from mindspore_envs.cells.policy.step import own_method_in
from mindspore_envs.cells.spaces.space import in_order, layout_of
from mindspore_envs.cells.wrappers.chain import layers_of
from mindspore_envs.core.nests import Nest, blank, map_leaves
from mindspore_envs.policy.collector import Collector, Recording
from mindspore_envs.transforms.pipeline import Pipeline

_NOTHING = take_apart(None)[0]


@ms.jit_class
class _Operators:
    """The operators of a host rollout, for one policy and one form of its state and context.

    They can stand in a graph at once, and can run after `convert`.
    """

    def __init__(
        self, policy: Any, layers: list[Any], recording: Recording, form: Any, owner: object
    ) -> None:
        env, raw, self.state_outline = layers[0], layers[-1], form[0]
        row = tuple(_blanks(outline, env.batched) for outline in form)
        self._export: Any = HostExport(policy, layers, recording.num_steps, row)
        export, (shown, batch_shapes) = (
            self._export,
            layout_of(env.observation_space, "observation"),
        )
        ready_for_graphs(export.cells)
        self.watch, self.weights = Watch(export.cells, refusal), export.weights
        self._problem: Exception | None = ValueError(
            "This Rollout's policy has not been exported for these arguments. Call the Rollout "
            "once outside the compiled function first."
        )
        layout, _ = layout_of(raw.observation_space, "observation")
        pipeline = Pipeline(export.transforms, layout, raw.done_space.shape, True, shown=shown)
        self._collector = collector = Collector(
            wiring_of(raw).driver,  # type: ignore[arg-type]
            pipeline,
            recording,
            export.decided,
            export.reward,
            functools.partial(_check, weakref.ref(self)),
            owner,
        )
        statistics = tuple(x for cell in reversed(layers) for x in wiring_of(cell).parameters)
        parameters = (*export.streams, *statistics)
        self.collect = StatefulFunction(collector.collect, collector.preview, parameters)
        self.send = StatefulFunction(
            collector.send, functools.partial(_no_result, collector.preview), parameters
        )
        fields = zip(shown.fields, batch_shapes, strict=True)
        seen = shown.join(
            blank(batch_shape + field.shape, field.dtype) for field, batch_shape in fields
        )
        received = functools.partial(collector.preview, seen, tuple(_leaves(form[0])))
        self.recv = StatefulFunction(collector.recv, received, statistics)

    @property
    def is_converted(self) -> bool:
        return self._problem is None

    def convert(self) -> None:
        """Export the policy, unless that is done, and hand it to the instances."""
        if self.is_converted:
            return
        try:
            step = self._export.convert(self.watch)
            weights = [blank(x.shape, NP_DTYPES[str(x.dtype)]) for x in self.weights[0]]
            self._collector.load(step, weights, rank())
        except Exception as error:
            # Keep the error, since a graph that holds these operators may be called again.
            self._problem = ValueError(str(error))
            raise
        self._problem = self._export = None

    def check(self) -> None:
        if self._problem:
            raise ValueError(str(self._problem))
        self.watch.check_mode()

    def close(self, why: str) -> None:
        """Let go of the policy and the storage."""
        for function in (self.collect, self.send, self.recv):
            function.close(why)
        self._problem = ValueError(why)
        del self.weights, self._export, self._collector, self.watch


@ms.jit_class
class HostInference:
    """The code behind a Rollout with `inference="host"`.

    The policy is exported when the forms of its state and context are known: at once for an Actor
    and for a policy that takes neither, and otherwise at the first call.
    """

    def __init__(self, env: Environment, policy: Any, recording: Recording) -> None:
        for_host_inference()
        self._layers, self._recording = list(layers_of(env)), recording
        self._space, self._closed = env.observation_space, ""
        _check_environment(self._layers)
        self._by_form: dict[Any, _Operators] = {}
        self._latest: _Operators | None = None
        self.take(policy)

    def take(self, policy: Any) -> None:
        """Use `policy` from now on. If it is refused, nothing changes."""
        env, state = self._layers[0], None
        if isinstance(policy, Actor):
            check_acts_in(policy.action_space, env.action_space)
        if is_lone_actor(policy):
            examples = examples_of(env, internals_of(policy).row_state)
            state = examples.state(env.num_envs)
            if state is not None:
                state = to_tensors(state if env.batched else map_leaves(lambda x: x[0], state))
        form, by_form = (take_apart(state)[0], _NOTHING), {}
        if _can_be_called(policy, state is not None):
            by_form[form] = self._latest = self._converted(policy, form)
        self._policy, self._state, self._by_form = policy, state, by_form

    def _converted(self, policy: Any, form: Any) -> _Operators:
        operators = _Operators(policy, self._layers, self._recording, form, self)
        operators.convert()
        return operators

    def operators(self, form: tuple[Outline, Outline], is_compiling: bool) -> _Operators:
        """Return the operators for these outlines of state and context.

        The policy is exported again if its members have changed. While a graph compiles, that
        export is put off until the compiling ends.
        """
        if self._closed:
            raise ValueError(self._closed)
        if is_lone_actor(self._policy):
            _check_state(take_apart(self._state)[0], form[0])
        known = self._by_form.get(form)
        if known and known.is_converted and not known.watch.has_other_members():
            known.watch.check_values(now=is_compiling)
        elif not is_compiling:
            self._by_form[form] = self._converted(self._policy, form)
        elif not known or known.convert not in afterwards.waiting:
            self._by_form[form] = _Operators(
                self._policy, self._layers, self._recording, form, self
            )
            afterwards.waiting.append(self._by_form[form].convert)
        self._latest = self._by_form[form]
        return self._latest

    def latest_operators(self) -> _Operators:
        if self._closed or self._latest is None:
            raise ValueError(self._closed or "recv has nothing to wait for. Call send first.")
        return self._latest

    def close(self, why: str) -> None:
        """Empty the operators. They are kept, so that a graph that calls one is told why."""
        if not self._closed:
            for operators in {*self._by_form.values(), self._latest} - {None}:
                operators.close(why)  # type: ignore[union-attr]
        self._closed, self._policy = why, None

    def collect(self, observation: Nest, state: Nest, context: Nest) -> tuple[Nest, ...]:
        """Run one rollout, and return the results of `Rollout.__call__`."""
        operators, arguments = self._prepared(observation, state, context)
        return _returned(operators, operators.collect(*arguments))

    def send(self, observation: Nest, state: Nest, context: Nest) -> None:
        operators, arguments = self._prepared(observation, state, context)
        operators.send(*arguments)

    def recv(self) -> tuple[Nest, ...]:
        operators = _latest_operators(self)
        return _returned(operators, operators.recv())

    def _prepared(self, observation: Nest, state: Nest, context: Nest) -> tuple[Any, Nest]:
        observation = in_order(self._space, observation)
        state_outline, remembered = take_apart(ordered_like(self._state, state))
        context_outline, given = take_apart(context)
        operators = _operators(self, state_outline, context_outline, compiling())
        return operators, (observation, remembered, given, operators.weights)


@ops.constexpr(check=False, reuse_result=False)
def _operators(
    inference: HostInference, state: Outline, context: Outline, is_compiling: bool
) -> Any:
    return inference.operators((state, context), is_compiling)


@ops.constexpr(check=False, reuse_result=False)
def _latest_operators(inference: HostInference) -> Any:
    return inference.latest_operators()


def _returned(operators: Any, results: tuple[Nest, Tensors, Nest]) -> tuple[Nest, ...]:
    observation, tensors, trajectory = results
    if not tensors:
        return observation, trajectory
    return observation, as_variable(put_together(operators.state_outline, tensors)), trajectory


def _check(operators: "weakref.ref[_Operators]") -> None:
    if alive := operators():
        alive.check()


def _no_result(preview: Callable[..., Nest], *arguments: Nest) -> None:
    preview(*arguments)


def _leaves(outline: Outline, skipped_axes: int = 0) -> list[Any]:
    return [blank(shape[skipped_axes:], NP_DTYPES[dtype]) for shape, dtype in forms_in(outline)]


def _blanks(outline: Outline, is_batched: bool) -> Nest:
    """Return blanks for one instance's row of a state or a context."""
    return put_together(outline, _leaves(outline, is_batched))


def _can_be_called(policy: Any, with_state: bool) -> bool:
    """Return whether the policy can be exported before its first call.

    It cannot if it may take a context, or a state whose form only a call shows.
    """
    arguments = arguments_of(policy)
    needed = [x for x in arguments.values() if x.default is x.empty]
    required = [x for x in needed if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    unknown = {"context"} if with_state else {"context", "state"}
    return len(required) <= 1 + with_state and not unknown & arguments.keys()


def _check_environment(layers: list[Any]) -> None:
    wiring = wiring_of(layers[-1])
    if wiring.driver is None or not wiring.fuses:
        raise refusal(
            f"{type(layers[-1]).__name__} works in graph operators. Beside the instances there can "
            "be only what make returns, with wrapper cells around it."
        )
    if cause := own_method_in(layers[:-1]):
        raise refusal(f"{cause}, and only the hooks observation, action and reward are exported.")


def _check_state(expected: Outline, given: Outline) -> None:
    if given != expected:
        raise ValueError(
            f"The Actor's state must be {_described(expected)}, got {_described(given)}. A "
            "recurrent one starts from actor.initial_state(), and its network keeps that form."
        )


def _described(outline: Outline) -> Nest:
    tensors = [f"{dtype} of shape {shape}" for shape, dtype in forms_in(outline)]
    return put_together(outline, tensors)
