"""The whole step of a policy inside an environment's wrapper cells, as Cells that can be exported.

`observing` goes from a raw observation to what the policy sees. `Deciding` goes from there to the
action that the instances are given.
"""

from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from mindspore_envs.bridge.outline import Tensors, concatenated, literal, put_together, take_apart
from mindspore_envs.cells.environment import Environment, wiring_of
from mindspore_envs.cells.policy.calling import act, ordered_like, tuple_depth
from mindspore_envs.cells.spaces.space import Path, Space, layout_of, leaves_of, map_fields
from mindspore_envs.cells.wrappers.chain import overrides
from mindspore_envs.cells.wrappers.declared import as_declared
from mindspore_envs.cells.wrappers.frame_stack import FrameStackEnv
from mindspore_envs.cells.wrappers.obs_norm import ObsNormEnv
from mindspore_envs.cells.wrappers.wrapper import Wrapper
from mindspore_envs.core.nests import Array, Nest

# An observation, and the stacks of frames that it leaves behind.
Seen = tuple[Nest, Tensors]


def own_method_in(wrappers: Sequence[Any]) -> str | None:
    """Name the first wrapper that has its own `reset`, `step` or `step_with_info`.

    The result is a clause for an error message, or `None` if the wrappers have only hooks.
    """
    for cell in wrappers:
        for method in ("reset", "step", "step_with_info"):
            if overrides(cell, method):
                return f"{type(cell).__name__} has its own {method}"
    return None


class Observing(nn.Cell):
    """A Cell that turns a raw observation into what the policy sees.

    It takes `(observation, frames, started)`, and returns `(observation, frames)`. This base class
    changes nothing, and each subclass adds one wrapper's work to that of `inner`.

    `started` says which rows' frames belong to the present episode.

    Attributes:
        stacks: For each `FrameStackEnv`, the innermost first, one row of each field's stack.
    """

    def __init__(self, inner: "Observing | None" = None) -> None:
        super().__init__(auto_prefix=False)
        self.inner: Any = inner
        self.stacks: list[dict[Path, Array]] = [] if inner is None else inner.stacks

    def construct(self, observation: Nest, frames: Tensors, started: Any) -> Seen:
        return observation, ()


class _Hooked(Observing):
    def __init__(self, inner: Observing, cell: Wrapper) -> None:
        super().__init__(inner)
        self.hook = ObservationHook(cell)

    def construct(self, observation: Nest, frames: Tensors, started: Any) -> Seen:
        seen = self.inner(observation, frames, started)
        return self.hook(seen[0]), seen[1]


class _Normalized(Observing):
    def __init__(self, inner: Observing, cell: ObsNormEnv) -> None:
        super().__init__(inner)
        self.cell = cell

    def construct(self, observation: Nest, frames: Tensors, started: Any) -> Seen:
        seen = self.inner(observation, frames, started)
        return self.cell.normalize(seen[0]), seen[1]


class _Stacked(Observing):
    def __init__(self, inner: Observing, cell: FrameStackEnv) -> None:
        super().__init__(inner)
        self._space, transform = cell.env.observation_space, wiring_of(cell).transform
        memory = transform.memory if transform else {}
        fields = layout_of(self._space, "observation")[0].fields
        earlier = sum(map(len, inner.stacks))
        zeros: dict[Path, Array] = {}
        # For each field that is stacked, its number among all frames, and the axis of frames.
        positions = []
        for (path, leaf), field in zip(leaves_of(self._space).items(), fields, strict=True):
            axis = len(leaf.batch_shape) + (not cell.batched)
            positions.append((earlier + len(zeros), axis) if field.name in memory else ())
            if field.name in memory:
                stacks = memory[field.name]
                zeros[path] = np.zeros_like(stacks[0] if cell.batched else stacks)
        self._positions, self.stacks = tuple(positions), [*inner.stacks, zeros]

    def construct(self, observation: Nest, frames: Tensors, started: Any) -> Seen:
        seen = self.inner(observation, frames, started)
        outline, tensors = take_apart(map_fields(_as_it_is, self._space, seen[0]))
        shown: Tensors = ()
        stacks: Tensors = seen[1]
        for at in range(len(tensors)):
            tensor, position = tensors[at], self._positions[at]
            if position:
                tensor = _pushed(frames[position[0]], tensor, started, position[1])
                stacks = concatenated(stacks, (tensor,))
            shown = concatenated(shown, (tensor,))
        return put_together(outline, shown), stacks


def _pushed(stack: Tensor, frame: Tensor, started: Tensor, axis: int) -> Tensor:
    """Return the stack with `frame` added and its oldest frame dropped.

    A row that has not `started` is filled with `frame`.
    """
    # MindSpore has these operators for only some types.
    is_served = stack.dtype in (ms.float64, ms.int32, ms.int64, ms.uint8)
    wide = stack.dtype if is_served else ms.float32
    newest = frame.astype(wide).expand_dims(axis)
    longer = ops.cat((stack.astype(wide), newest), axis)
    pushed = ops.gather(longer, Tensor(list(range(1, stack.shape[axis] + 1))), axis)
    has_frames = started.reshape((-1,) + (1,) * (stack.ndim - 1))
    return ops.where(has_frames, pushed, newest).astype(stack.dtype)


def observing(wrappers: Sequence[Any]) -> Observing:
    """Return the `Observing` for these wrapper cells, which are listed outermost first."""
    result = Observing()
    for cell in reversed(wrappers):
        if isinstance(cell, ObsNormEnv):
            result = _Normalized(result, cell)
        elif isinstance(cell, FrameStackEnv):
            result = _Stacked(result, cell)
        if overrides(cell, "observation"):
            result = _Hooked(result, cell)
    return result


class ObservationHook(nn.Cell):
    """A Cell that calls a wrapper's `observation`, and gives it its space's order and dtypes."""

    def __init__(self, cell: Wrapper) -> None:
        super().__init__(auto_prefix=False)
        self.cell, self._name = cell, type(cell).__name__

    def construct(self, observation: Nest) -> Nest:
        space, shown = self.cell.observation_space, self.cell.observation(observation)
        return map_fields(_in_declared_dtype, space, as_declared(self._name, space, shown))


def _in_declared_dtype(leaf: Space, x: Tensor, path: Path) -> Tensor:
    return x.astype(leaf.ms_dtype)


class RewardHook(nn.Cell):
    """A Cell that calls a wrapper's `reward`."""

    def __init__(self, cell: Wrapper) -> None:
        super().__init__(auto_prefix=False)
        self.cell = cell

    def construct(self, reward: Tensor) -> Tensor:
        return self.cell.reward(reward)


class Deciding(nn.Cell):
    """A Cell that calls the policy, and passes its action through the wrappers' `action` hooks.

    It takes `(observation, state, context)`, and returns `(given, action, state, extras)`.

    `action` is the policy's. `given` is what the instances are given, in the order of its space.

    Args:
        layers: An environment and all that it wraps, the outermost first.
        left_out: A key of the extras that is not wanted.
        strips_rows: Whether the policy is written for an environment with no batch axis.
    """

    def __init__(
        self, policy: Any, layers: Sequence[Any], left_out: str = "", strips_rows: bool = False
    ) -> None:
        super().__init__(auto_prefix=False)
        self.policy, self._left_out, self._strips_rows = policy, left_out, strips_rows
        self._depth, self._space = tuple_depth(layers[0].action_space), layers[-1].action_space
        self.hooks: Any = None
        for cell in reversed(layers[:-1]):
            if overrides(cell, "action"):
                self.hooks = _ActionHook(cell, self.hooks)

    def construct(self, observation: Nest, state: Nest, context: Nest) -> Nest:
        if not self._strips_rows:
            return self._decided(observation, state, context)
        outline, tensors = take_apart((observation, state, context))
        given = put_together(outline, tuple([tensor.squeeze(0) for tensor in tensors]))
        outline, tensors = take_apart(self._decided(given[0], given[1], given[2]))
        return put_together(outline, tuple([tensor.expand_dims(0) for tensor in tensors]))

    def _decided(self, observation: Nest, state: Nest, context: Nest) -> Nest:
        action, following, extras = act(self.policy, self._depth, observation, state, context)
        given = action if self.hooks is None else self.hooks(action)
        keys = tuple([key for key in extras.keys() if key != self._left_out])  # noqa: SIM118
        kept = {literal(key).value: extras[key] for key in keys}
        return (
            map_fields(_as_it_is, self._space, given),
            action,
            ordered_like(state, following),
            kept,
        )


class _ActionHook(nn.Cell):
    def __init__(self, cell: Environment, inner: Any) -> None:
        super().__init__(auto_prefix=False)
        self.cell, self.inner = cell, inner

    def construct(self, action: Nest) -> Nest:
        action = self.cell.action(action)
        return action if self.inner is None else self.inner(action)


def _as_it_is(leaf: Space, x: Tensor, path: Path) -> Tensor:
    return x
