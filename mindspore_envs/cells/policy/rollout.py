"""Collecting a trajectory inside a graph."""

import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from mindspore import Tensor, nn, ops

from mindspore_envs.batch.engine_handle import CLOSED
from mindspore_envs.bridge.copying import CopiesDeeply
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
from mindspore_envs.bridge.tensors import to_numpy, to_tensors
from mindspore_envs.cells.environment import Environment, wiring_of
from mindspore_envs.cells.masking import forget_where
from mindspore_envs.cells.policy.calling import (
    act,
    as_context,
    check_context,
    check_memory_is_private,
    given_arguments,
    ordered_like,
    tuple_depth,
)
from mindspore_envs.cells.policy.host_inference import HostInference
from mindspore_envs.cells.policy.members import cells_in, ready_for_graphs, stream_separator
from mindspore_envs.cells.spaces.space import in_order, layout_of, leaves_of, parts_in
from mindspore_envs.cells.wrappers.chain import chain_of, layers_of, normalizers_of
from mindspore_envs.core.arguments import check_memory, whole_number
from mindspore_envs.core.nests import Nest, map_leaves
from mindspore_envs.policy.collector import Recording
from mindspore_envs.policy.recorder import TOO_LONG, Recorder, SteppingRecorder
from mindspore_envs.transforms.raw import RawValues

# The time to compile grows faster than the square of the fields, and beyond this takes minutes.
_MOST_COMPILED_FIELDS = 128


class Rollout(CopiesDeeply, nn.Cell):
    """Runs a policy in an environment for `num_steps` steps, alone or in a compiled training step.

    `rollout(observation)` returns `(observation, trajectory)`, and with a recurrent policy
    `rollout(observation, state)` returns `(observation, state, trajectory)`. The trajectory is a
    dict of time-major tensors: `observation`, `action`, `reward`, `done`, and the dicts `info` and
    `extras`. Nothing in it carries a gradient. Compile time does not grow with `num_steps`.
    Behind normalisers, and with `next_observation` kept, it also has `raw`, for a `ReplayBuffer`.

    A call may have a `context`: a nest of tensors with a row for each instance, which the policy
    gets at every step as the keyword `context`.

    Args:
        env: An environment that resets itself.
        policy: `policy(observation)` gives `action` or `(action, extras)`, where extras are a dict
            of tensors. A recurrent one is `policy(observation, state) -> (action, state, extras)`;
            a row of its state goes back to zeros when its episode ends.
        num_steps: The length of each trajectory.
        keep: The info keys to store; all by default. `next_observation` doubles the memory.
            With `max_restarts`, `terminated` brings `restarted` with it.
        inference: With `"graph"`, MindSpore runs the policy at every step. With `"host"`, which is
            faster, the policy and the hooks of wrapper cells are exported to run beside the
            instances, and normalisers hold still within each rollout after the first. That needs
            the `host` extra.

    Attributes:
        policy: The policy. Calls that are not compiled yet follow a new one.
    """

    def __init__(
        self,
        env: Environment,
        policy: Callable[..., Any],
        num_steps: int,
        keep: Iterable[str] | None = None,
        inference: str = "graph",
    ) -> None:
        super().__init__(auto_prefix=False)
        if not isinstance(env, Environment):
            raise TypeError(f"env must be an Environment, got {type(env).__name__}. Use make(env).")
        if not env.autoreset:
            raise ValueError(
                "Rollout needs an environment that resets itself. Pass autoreset=True to make; a "
                "subclass that starts the next episode in step sets autoreset = True."
            )
        if inference not in ("graph", "host"):
            raise ValueError(f'inference must be "graph" or "host", got {inference!r}.')
        self.env = env
        self._on_host: Any = None
        self.policy = policy
        self.num_steps = whole_number("num_steps", num_steps)
        self._keep = _checked_keys(keep, tuple(parts_in(env.info_space)))
        self._fields = max(len(leaves_of(x)) for x in (env.observation_space, env.action_space))
        self._is_on_host = inference == "host"
        # Without `next_observation` no buffer could take the trajectory.
        self._raw = raw = RawValues(
            normalizers_of(env)[0].transforms if "next_observation" in self._keep else ()
        )
        if self._is_on_host:
            self._on_host = HostInference(env, policy, Recording(self.num_steps, self._keep, raw))
        else:
            self._prepare_loop(env, raw)
        *_, innermost = map(wiring_of, layers_of(env))
        if innermost.driver is not None:
            innermost.releases.append(weakref.WeakMethod(self._release))

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "policy":
            super().__setattr__(name, value)
            return
        if not callable(value):
            raise TypeError(f"policy must be callable, got {value!r}.")
        if self._on_host is not None:
            self._on_host.take(value)
        ready_for_graphs(cells_in(value))
        self._set_streams_apart = stream_separator(cells_in(value))
        # A Cell's attribute cannot go from a Cell to a function.
        if hasattr(self, "policy"):
            delattr(self, "policy")
        super().__setattr__(name, value)

    def _release(self) -> None:
        """Free the trajectory's storage. A compiled function keeps this cell alive for ever."""
        self._raw.forget()
        if self._is_on_host:
            self._on_host.close(CLOSED)
        else:
            for function in (self._begin, self._store, self._fetch):
                function.close(CLOSED)

    def _prepare_loop(self, env: Environment, raw: RawValues) -> None:
        # A lower bound, which needs no policy. The first step checks the whole.
        layout, leads = layout_of(env.observation_space, "observation")
        step = sum(
            math.prod(lead + field.shape) * field.dtype.itemsize
            for field, lead in zip(layout.fields, leads, strict=True)
        )
        check_memory(2 * self.num_steps * step, "This trajectory", TOO_LONG)
        self._action_depth = tuple_depth(env.action_space)
        chain = chain_of(env)
        self._is_fused = chain.driver is not None
        recorder: Recorder
        if chain.driver is not None:
            recorder = SteppingRecorder(self.num_steps, self._keep, raw, *chain.moves(chain.driver))
            self._store = chain.function(recorder.store, recorder.preview_store)
        else:
            recorder = Recorder(self.num_steps, self._keep, raw)
            self._store = HostFunction(recorder.store, recorder.preview_store)
        self._fetch = HostFunction(recorder.fetch, recorder.preview_fetch)
        self._begin = HostFunction(recorder.begin, recorder.preview_begin)

    def __call__(self, observation: Nest, state: Nest = None, context: Nest = None) -> Any:
        return super().__call__(*given_arguments(observation, state, context))

    def construct(self, observation: Nest, state: Nest = None, context: Nest = None) -> Any:
        if compiling() and not _can_compile(self._fields):
            return ()  # Not reached. It keeps the compiler from starting on the rest first.
        self._before_rollout(state, context)
        if self._is_on_host:
            return self._on_host(observation, state, context)
        # A dict that crosses a loop loses its static type, so only its tensors do.
        observation = in_order(self.env.observation_space, observation)
        outline = take_apart((observation, state))[0]
        tensors = tensors_of(self._begin(observation, tensors_of(state)))
        tensors = detach(self._all_steps(outline, tensors, context))
        observation, state = put_together(outline, tensors)
        trajectory = self._fetch(tensors)
        if state is None:
            return observation, trajectory
        return observation, state, trajectory

    def send(self, observation: Nest, state: Nest = None, context: Nest = None) -> None:
        """Start a rollout with the weights as they are now, and return at once.

        It needs `inference="host"`. Until `recv`, the environment refuses every call but `close`.
        """
        _check_can_send(self._is_on_host)
        context = context if compiling() else as_context(context)
        self._before_rollout(state, context)
        self._on_host.send(observation, state, context)

    def _before_rollout(self, state: Nest, context: Nest) -> bool:
        check_memory_is_private(self.env.turn_based, state is not None)
        check_context(take_apart(context)[0], self.env.done_space.shape)
        if self._set_streams_apart is not None:
            self._set_streams_apart()
        return True

    def recv(self) -> tuple[Nest, ...]:
        """Wait for what a call would have given at the moment of `send`. Normalisers learn now."""
        _check_can_send(self._is_on_host)
        return self._on_host.recv()

    def _all_steps(self, outline: Outline, tensors: Tensors, context: Nest) -> Tensors:
        """The observation and the state after the last step."""

        context_outline, given = take_apart(context)

        # The compiler makes a variable of each constant that a recursive function is passed.
        def advance(tensors: Tensors) -> tuple[Tensors, Tensor]:
            return self._advance(outline, tensors, put_together(context_outline, given))

        if compiling():
            return _remaining_steps(advance, tensors)
        for _ in range(self.num_steps):
            tensors = advance(tensors)[0]
        return tensors

    def _advance(self, outline: Outline, tensors: Tensors, context: Nest) -> tuple[Tensors, Tensor]:
        """Take one step. It gives the next observation and state, and whether steps remain."""
        observation, given_state = put_together(outline, tensors)
        if not self._is_fused and not compiling():
            # It may be the environment's own Parameter, which the step would change.
            observation = to_tensors(map_leaves(to_numpy, observation))
        action, state, extras = act(
            self.policy, self._action_depth, observation, given_state, context
        )
        if self._is_fused:
            following, done, goes_on = self._store(action, extras)
        else:
            following, reward, done, info = self.env.step_with_info(action)
            kept = tuple([info[key] for key in self._keep])
            goes_on = self._store(observation, action, extras, reward, done, kept)
            following = in_order(self.env.observation_space, following)
        if state is not None:
            state = forget_where(done, ordered_like(given_state, state))
        next_outline, tensors = take_apart((following, state))
        _check_state(outline, next_outline)
        return tensors, goes_on


# Not a method, which the compiler would copy at each call, without end.
def _remaining_steps(advance: Callable[..., Any], tensors: Tensors) -> Tensors:
    """A graph's loop, as a tail call, since a `while` may silently stack a tuple that it carries.

    The policy stands in the graph only once. After `ms.set_seed`, every copy of a random operator
    would give the same numbers, so no step is unrolled or put before the loop.
    """
    following, goes_on = advance(tensors)
    if goes_on:
        return _remaining_steps(advance, following)
    return following


@ops.constexpr
def _can_compile(fields: int) -> bool:
    if fields > _MOST_COMPILED_FIELDS:
        raise ValueError(
            f"A compiled Rollout takes spaces of at most {_MOST_COMPILED_FIELDS} fields, and one "
            f"has {fields}. Call it outside the compiled function, or join the fields, as with "
            "make(..., wrappers=[gymnasium.wrappers.FlattenObservation])."
        )
    return True


@ops.constexpr(check=False)
def _check_state(given: Outline, returned: Outline) -> bool:
    if given != returned:
        raise ValueError(
            "A recurrent policy must return a state with the keys, shapes and dtypes "
            f"that it was given: it took {given} and gave {returned}."
        )
    return True


@ops.constexpr
def _check_can_send(is_on_host: bool) -> bool:
    if not is_on_host:
        raise ValueError('send and recv need a Rollout that was built with inference="host".')
    return True


def _checked_keys(keep: Iterable[str] | None, available: tuple[str, ...]) -> tuple[str, ...]:
    if keep is None:
        return available
    keys = tuple(dict.fromkeys([keep] if isinstance(keep, str) else keep))
    for key in keys:
        if key not in available:
            raise ValueError(
                f"keep names {key!r}, and info has {list(available)}. Declare other keys with "
                "make(info=...)."
            )
    # Without it, whoever learns from the endings would take a lost step for a real one.
    if "terminated" in keys and "restarted" in available and "restarted" not in keys:
        return (*keys, "restarted")
    return keys
