"""A rollout as a loop in the graph: each turn calls the policy, and then steps and records."""

import math
from collections.abc import Callable
from typing import Any

from mindspore import Tensor, nn, ops

from mindspore_envs.bridge.function import HostFunction
from mindspore_envs.bridge.outline import (
    Outline,
    Tensors,
    compiling,
    detach,
    put_together,
    take_apart,
    tensors_of,
)
from mindspore_envs.bridge.stateful import StatefulFunction
from mindspore_envs.bridge.tensors import to_numpy, to_tensors
from mindspore_envs.cells.environment import Environment
from mindspore_envs.cells.masking import forget_where
from mindspore_envs.cells.nests import replaced
from mindspore_envs.cells.policy.actor import (
    internals_of,
    is_lone_actor,
    scored,
    settings_in,
    unscored,
)
from mindspore_envs.cells.policy.calling import act, acts_in, ordered_like, tuple_depth
from mindspore_envs.cells.spaces.space import in_order, layout_of, leaves_of
from mindspore_envs.cells.wrappers.chain import Chain, chain_of
from mindspore_envs.core.arguments import check_memory
from mindspore_envs.core.nests import Nest, map_leaves
from mindspore_envs.policy.collector import Recording
from mindspore_envs.policy.recorder import TOO_LONG, DrawingRecorder, Recorder, SteppingRecorder


class GraphInference(nn.Cell):
    """The loop of a Rollout with `inference="graph"`.

    This base class serves any environment, by calling its `step_with_info`. The loop carries the
    observation, the policy's state, and a tuple for a subclass's own use.
    """

    def __init__(self, env: Environment, policy: Any, recording: Recording) -> None:
        super().__init__(auto_prefix=False)
        self.env, self.policy, self._depth = env, policy, tuple_depth(env.action_space)
        self._num_steps, self._keep, _ = recording
        # Observations alone give a lower bound on the memory. The first step checks the whole.
        layout, batch_shapes = layout_of(env.observation_space, "observation")
        step = sum(
            math.prod(batch_shape + field.shape) * field.dtype.itemsize
            for field, batch_shape in zip(layout.fields, batch_shapes, strict=True)
        )
        check_memory(2 * self._num_steps * step, "This trajectory", TOO_LONG)
        recorder = self._build_recorder(recording)
        self._fetch = HostFunction(recorder.fetch, recorder.preview_fetch)

    def _build_recorder(self, recording: Recording) -> Recorder:
        """Set the operators `_begin` and `_store`, and return the recorder that they call."""
        recorder = Recorder(*recording)
        self._begin: Any = HostFunction(recorder.begin, recorder.preview_begin)
        self._store: Any = HostFunction(recorder.store, recorder.preview_store)
        return recorder

    def close(self, why: str) -> None:
        for function in (self._begin, self._store, self._fetch):
            function.close(why)

    def collect(self, observation: Nest, state: Nest, context: Nest) -> tuple[Nest, ...]:
        """Run one rollout, and return the results of `Rollout.__call__`."""
        observation = in_order(self.env.observation_space, observation)
        first = self._first(observation, tensors_of(state))
        # A dict that crosses a loop loses its static type, so only its tensors do.
        outline = take_apart((observation, state, first[2:]))[0]
        tensors = detach(self._all_steps(outline, tensors_of(first), context))
        last, trajectory = put_together(outline, tensors), self._finished(self._fetch(tensors))
        return (last[0], trajectory) if state is None else (last[0], last[1], trajectory)

    def _first(self, observation: Nest, state: Tensors) -> tuple[Nest, ...]:
        return self._begin(observation, state)

    def _finished(self, trajectory: Nest) -> Nest:
        return trajectory

    def _all_steps(self, outline: Outline, tensors: Tensors, context: Nest) -> Tensors:
        """Take every step, and return the tensors that the loop carries after the last."""
        context_outline, given = take_apart(context)

        # The compiler makes a variable of each constant that a recursive function is passed.
        def advance(tensors: Tensors) -> tuple[Tensors, Tensor]:
            return self._advance(outline, tensors, put_together(context_outline, given))

        if compiling():
            return _remaining_steps(advance, tensors)
        for _ in range(self._num_steps):
            tensors = advance(tensors)[0]
        return tensors

    def _advance(self, outline: Outline, tensors: Tensors, context: Nest) -> tuple[Tensors, Tensor]:
        """Take one step. Return the tensors that the loop carries, and whether steps remain."""
        observation, given_state, own = put_together(outline, tensors)
        state, results = self._step(observation, given_state, context, own)
        if state is not None:
            state = forget_where(results[1], ordered_like(given_state, state))
        next_outline, tensors = take_apart((results[0], state, results[3:]))
        _check_state(outline, next_outline)
        return tensors, results[2]

    def _step(self, observation: Nest, state: Nest, context: Nest, own: Nest) -> Nest:
        """Call the policy, step the environment, and record the step.

        It returns the next state, and `(observation, done, whether steps remain, *own)`.
        """
        if not compiling():
            # Copy it, since it may be the environment's own Parameter, which the step would change.
            observation = to_tensors(map_leaves(to_numpy, observation))
        action, state, extras = act(self.policy, self._depth, observation, state, context)
        following, reward, done, info = self.env.step_with_info(action)
        kept = tuple([info[key] for key in self._keep])
        goes_on = self._store(observation, action, extras, reward, done, kept)
        return state, (in_order(self.env.observation_space, following), done, goes_on)


class _Stepping(GraphInference):
    """The base of the loops in which one operator both steps and records.

    They serve what `make` returns, and the library's wrappers round that.
    """

    def _build_store(self, chain: Chain, recorder: SteppingRecorder) -> None:
        self._store = chain.function(recorder.store, recorder.preview_store)
        self._has_statistics = bool(chain.parameters)

    def _all_steps(self, outline: Outline, tensors: Tensors, context: Nest) -> Tensors:
        if self._has_statistics:
            self._store.before_loop()
        return GraphInference._all_steps(self, outline, tensors, context)

    def _stored(self, action: Nest, extras: Nest) -> Nest:
        if self._has_statistics:
            return self._store.in_loop(action, extras)
        return self._store(action, extras)


class _Fused(_Stepping):
    """The loop that calls any policy unchanged, and then steps and records in one operator."""

    def _build_recorder(self, recording: Recording) -> Recorder:
        chain: Any = chain_of(self.env)
        recorder = SteppingRecorder(*recording, *chain.moves(chain.driver))
        self._begin = HostFunction(recorder.begin, recorder.preview_begin)
        self._build_store(chain, recorder)
        return recorder

    def _step(self, observation: Nest, state: Nest, context: Nest, own: Nest) -> Nest:
        action, state, extras = act(self.policy, self._depth, observation, state, context)
        return state, self._stored(action, extras)


class _OfLoneActor(_Stepping):
    """The loop for a lone Actor, in which the step's operator also returns the next noise.

    `log_prob` is worked out after the loop, for all steps at once.
    """

    def _build_recorder(self, recording: Recording) -> Recorder:
        chain: Any = chain_of(self.env)
        actor, part = self.policy, next(iter(leaves_of(self.env.action_space).values()))
        recorder = DrawingRecorder(
            lambda: internals_of(actor).source,
            part.batch_shape,
            *recording,
            *chain.moves(chain.driver),
        )
        self._begin = StatefulFunction(
            recorder.begin_drawing, recorder.preview_begin_drawing, [actor.stream]
        )
        self._build_store(chain, recorder)
        return recorder

    def _first(self, observation: Nest, state: Tensors) -> tuple[Nest, ...]:
        return self._begin(settings_in(self.policy), observation, state)

    def _step(self, observation: Nest, state: Nest, context: Nest, own: Nest) -> Nest:
        action, state, extras = unscored(self.policy, observation, state, context, own[0])
        return state, self._stored(action, extras)

    def _finished(self, trajectory: Nest) -> Nest:
        return replaced(trajectory, "extras", scored(self.policy, trajectory["extras"]))


def graph_inference(env: Environment, policy: Any, recording: Recording) -> GraphInference:
    """Return the loop with the fewest operators in a step that serves this `env` and policy."""
    if chain_of(env).driver is None:
        return GraphInference(env, policy, recording)
    is_lone = is_lone_actor(policy) and acts_in(policy.action_space, env.action_space)
    return (_OfLoneActor if is_lone else _Fused)(env, policy, recording)


# Not a method, which the compiler would copy at each call, without end.
def _remaining_steps(advance: Callable[..., Any], tensors: Tensors) -> Tensors:
    """Call `advance` until it says that no steps remain. This is the loop in a graph.

    It is a tail call, since a `while` may silently stack a tuple that it carries.

    The policy stands in the graph only once. After `ms.set_seed`, every copy of a random operator
    would give the same numbers, so no step is unrolled or put before the loop.
    """
    following, goes_on = advance(tensors)
    if goes_on:
        return _remaining_steps(advance, following)
    return following


@ops.constexpr(check=False)
def _check_state(given: Outline, returned: Outline) -> bool:
    if given != returned:
        raise ValueError(
            "A recurrent policy must return a state with the keys, shapes and dtypes "
            f"that it was given: it took {given} and gave {returned}."
        )
    return True
