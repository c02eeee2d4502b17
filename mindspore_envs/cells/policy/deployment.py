"""An Actor's greedy policy inside an environment's wrapper cells, as one file."""

import os
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from mindspore_envs.bridge.export.check import on_trial
from mindspore_envs.bridge.export.files import mindir_file, onnx_file, replace_file
from mindspore_envs.bridge.export.flat import FlatNetwork, discarding, keeping_modes
from mindspore_envs.bridge.outline import Tensors, concatenated, put_together, take_apart
from mindspore_envs.cells.environment import Environment, wiring_of
from mindspore_envs.cells.policy.calling import check_acts_in
from mindspore_envs.cells.policy.examples import Examples, LastObservation, examples_of
from mindspore_envs.cells.spaces.space import Path as Keys
from mindspore_envs.cells.spaces.space import Space, layout_of, leaves_of, map_fields
from mindspore_envs.cells.wrappers.chain import layers_of
from mindspore_envs.cells.wrappers.frame_stack import FrameStackEnv
from mindspore_envs.cells.wrappers.obs_norm import ObsNormEnv
from mindspore_envs.cells.wrappers.wrapper import Wrapper
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.nests import Array, Nest, leaves, map_leaves

# What each policy below gives: the action, the state and the frames.
Decision = tuple[Nest, Nest, Tensors]


class _Greedy(nn.Cell):
    def __init__(self, actor: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.actor = actor

    def construct(self, observation: Nest, state: Nest, frames: Tensors, started: Any) -> Decision:
        if state is None:
            return self.actor.greedy(observation), (), ()
        result = self.actor.greedy(observation, state)
        return result[0], result[1], ()


class _Hooked(nn.Cell):
    """A policy for `cell`, as one for the environment that it wraps."""

    def __init__(self, cell: Wrapper, policy: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.cell, self.policy = cell, policy

    def construct(self, observation: Nest, state: Nest, frames: Tensors, started: Any) -> Decision:
        result = self.policy(self.cell.observation(observation), state, frames, started)
        return self.cell.action(result[0]), result[1], result[2]


class _Normalized(nn.Cell):
    def __init__(self, cell: ObsNormEnv, policy: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.cell, self.policy = cell, policy

    def construct(self, observation: Nest, state: Nest, frames: Tensors, started: Any) -> Decision:
        return self.policy(self.cell.normalize(observation), state, frames, started)


class _Stacked(nn.Cell):
    """Its stacks come first in `frames`.

    Attributes:
        zeros: One row of each stack, by the keys of its field.
    """

    def __init__(self, cell: FrameStackEnv, policy: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.policy, self._space = policy, cell.env.observation_space
        transform: Any = wiring_of(cell).transform
        memory, layout = transform.memory, layout_of(self._space, "observation")[0]
        self.zeros: dict[Keys, Array] = {}
        places = []
        for (keys, leaf), field in zip(leaves_of(self._space).items(), layout.fields, strict=True):
            axis = len(leaf.batch_shape) + (not cell.batched)
            places.append((len(self.zeros), axis) if field.name in memory else ())
            if field.name in memory:
                stacks = memory[field.name]
                self.zeros[keys] = np.zeros_like(stacks[0] if cell.batched else stacks)
        self._places, self._count = tuple(places), len(self.zeros)

    def construct(self, observation: Nest, state: Nest, frames: Tensors, started: Any) -> Decision:
        outline, tensors = take_apart(map_fields(_as_it_is, self._space, observation))
        shown: Tensors = ()
        stacks: Tensors = ()
        for at in range(len(tensors)):
            tensor, place = tensors[at], self._places[at]
            if place:
                tensor = _pushed(frames[place[0]], tensor, started, place[1])
                stacks = concatenated(stacks, (tensor,))
            shown = concatenated(shown, (tensor,))
        result = self.policy(put_together(outline, shown), state, frames[self._count :], started)
        return result[0], result[1], concatenated(stacks, result[2])


def _as_it_is(leaf: Space, x: Tensor, keys: Keys) -> Tensor:
    return x


def _pushed(stack: Tensor, frame: Tensor, started: Tensor, axis: int) -> Tensor:
    # ONNX Runtime selects only among wide types.
    wide = stack.dtype if stack.dtype in (ms.float64, ms.int32, ms.int64) else ms.float32
    newest = frame.astype(wide).expand_dims(axis)
    longer = ops.cat((stack.astype(wide), newest), axis)
    pushed = ops.gather(longer, Tensor(list(range(1, stack.shape[axis] + 1))), axis)
    has_frames = started.reshape((-1,) + (1,) * (stack.ndim - 1)).broadcast_to(stack.shape)
    return ops.select(has_frames, pushed, newest.broadcast_to(stack.shape)).astype(stack.dtype)


class _Whole(nn.Cell):
    """What it remembers is zeros at the start of an episode, and each part comes out again."""

    def __init__(self, policy: nn.Cell, action_space: Space) -> None:
        super().__init__(auto_prefix=False)
        self.policy, self._space = policy, action_space

    def construct(self, observation: Nest, state: Nest, frames: Tensors, started: Any) -> Nest:
        result = self.policy(observation, state, frames, started)
        action = map_fields(_in_dtype, self._space, result[0])
        if started is None:
            return action, result[1]
        # All true, in operators that ONNX has, and with a row for each that came.
        return action, result[1], result[2], started.astype(ms.float32) > -1


def _in_dtype(leaf: Space, x: Tensor, keys: Keys) -> Tensor:
    return x.astype(leaf.ms_dtype)


def export_greedy(
    actor: Any,
    row_state: Nest,
    last: LastObservation,
    path: "str | os.PathLike[str]",
    env: Environment | None,
    batch_size: int | None,
) -> None:
    path = Path(path)
    if path.suffix not in (".onnx", ".mindir"):
        raise ValueError(f"path must end in .onnx or .mindir, got {path.name!r}.")
    if batch_size is not None and path.suffix == ".onnx":
        raise ValueError("An ONNX file takes any number of rows. Leave batch_size out.")
    if env is None:
        wrappers: list[Any] = []
        lead = next(iter(leaves_of(actor.action_space).values())).batch_shape
        examples, rows = _seen_examples(last, lead[1:], row_state), (*lead, 1)[0]
        action_space = actor.action_space
    else:
        *wrappers, raw = _checked_layers(actor, env)
        examples, rows, action_space = examples_of(raw, row_state), env.num_envs, raw.action_space
    rows = rows if batch_size is None else whole_number("batch_size", batch_size)
    policy, frames = _wrapped(actor, wrappers)

    def arguments(rows: int) -> tuple[Nest, ...]:
        observation, state = (*examples.arguments(rows), None)[:2]
        stacks = tuple(np.zeros((rows, *row.shape), row.dtype) for row in frames.values())
        return observation, state, stacks, np.arange(rows) % 2 == 1 if frames else None

    def arrays(rows: int) -> list[Array]:
        return [leaf for leaf in leaves(arguments(rows)) if leaf is not None]

    outline = take_apart(map_leaves(lambda x: x if x is None else Tensor(x), arguments(1)))[0]
    flat = FlatNetwork(_Whole(policy, action_space), outline)
    with on_trial(list(flat.get_parameters())), keeping_modes(flat), discarding(flat):
        flat.set_train(False)
        if path.suffix == ".mindir":
            contents = mindir_file(flat, arrays(rows))
        else:
            memory = [*_names("state", row_state), *frames, *(["started"] if frames else [])]
            inputs = [*_names("observation", arguments(1)[0]), *memory]
            actions = [_dotted("action", keys) for keys in leaves_of(action_space)]
            contents = onnx_file(flat, arrays, inputs, actions + [f"next_{x}" for x in memory])
    replace_file(path, contents)


def _seen_examples(last: LastObservation, agents: tuple[int, ...], row_state: Nest) -> Examples:
    examples = last.examples(agents, row_state)
    if examples is None:
        raise ValueError(
            "This Actor does not know the form of its observations. Pass env=, or first call it on "
            "an observation from the environment."
        )
    return examples


def _checked_layers(actor: Any, env: Any) -> list[Any]:
    """The outermost first."""
    if not isinstance(env, Environment):
        raise TypeError(f"env must be an Environment, got {type(env).__name__}. Use make(env).")
    check_acts_in(actor.action_space, env.action_space)
    layers = list(layers_of(env))
    for cell in layers[:-1]:
        for method in ("reset", "step", "step_with_info"):
            if getattr(type(cell), method) is not getattr(Wrapper, method):
                raise ValueError(
                    f"{type(cell).__name__} has its own {method}, which a file cannot hold. Write "
                    "its change as observation or action, or pass an env without it."
                )
        if isinstance(cell, ObsNormEnv) and not wiring_of(cell).parameters[0].asnumpy():
            raise ValueError(
                "This env's normaliser has no statistics. Pass the one that the Actor was trained "
                "in, or first load a checkpoint into a Cell that holds it."
            )
    return layers


def _wrapped(actor: nn.Cell, wrappers: list[Any]) -> tuple[nn.Cell, dict[str, Array]]:
    """The policy for the innermost environment, and one row of each stack of frames by name."""
    policy: Any = _Greedy(actor)
    stackers: list[_Stacked] = []
    for cell in wrappers:
        policy = _Hooked(cell, policy)
        if isinstance(cell, ObsNormEnv):
            policy = _Normalized(cell, policy)
        elif isinstance(cell, FrameStackEnv):
            policy = _Stacked(cell, policy)
            stackers.insert(0, policy)
    return policy, {
        _dotted(f"frames{number or ''}", keys): row
        for number, stacker in enumerate(stackers)
        for keys, row in stacker.zeros.items()
    }


def _names(name: str, nest: Nest) -> list[str]:
    if not isinstance(nest, (dict, tuple)):
        return [] if nest is None else [name]
    parts = nest.items() if isinstance(nest, dict) else enumerate(nest)
    return [each for key, part in parts for each in _names(f"{name}.{key}", part)]


def _dotted(name: str, keys: Keys) -> str:
    return ".".join(map(str, (name, *keys)))
