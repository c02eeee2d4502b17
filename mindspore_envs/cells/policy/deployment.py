"""Exporting an Actor's greedy policy, with an environment's wrapper cells, as one file."""

import inspect
import os
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn

from mindspore_envs.bridge.export.files import mindir_file, onnx_file, replace_file
from mindspore_envs.bridge.export.flat import keeping_modes
from mindspore_envs.bridge.export.tracing import traced
from mindspore_envs.bridge.outline import Tensors
from mindspore_envs.cells.environment import Environment, wiring_of
from mindspore_envs.cells.policy.calling import check_acts_in
from mindspore_envs.cells.policy.examples import Examples, LastObservation, examples_of
from mindspore_envs.cells.policy.step import Deciding, observing, own_method_in
from mindspore_envs.cells.spaces.space import Path as Keys
from mindspore_envs.cells.spaces.space import Space, leaves_of, map_fields
from mindspore_envs.cells.wrappers.chain import layers_of
from mindspore_envs.cells.wrappers.obs_norm import ObsNormEnv
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.nests import Nest

# An ONNX file is checked with this many rows, besides the usual numbers for any export.
_CHECKED_ROWS = 64


class _GreedyStep(nn.Cell):
    """The Cell that is exported. It goes from a raw observation to the instances' greedy action.

    Its memory is `state`, `frames` and `started`. The caller passes zeros for them at the start of
    an episode, and afterwards the values that the last step returned.
    """

    def __init__(self, actor: Any, layers: list[Any]) -> None:
        super().__init__(auto_prefix=False)
        self.actor, self._space = actor, layers[-1].action_space
        self.observing, self.deciding = observing(layers[:-1]), Deciding(actor.greedy, layers)

    def construct(self, observation: Nest, state: Nest, frames: Tensors, started: Any) -> Nest:
        seen = self.observing(observation, frames, started)
        decided = self.deciding(seen[0], state, None)
        action = map_fields(_in_dtype, self._space, decided[0])
        if started is None:
            return action, decided[2]
        # The next `started` is all true. It is computed from the input to have as many rows.
        return action, decided[2], seen[1], started.astype(ms.float32) > -1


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
    """Do the work of `Actor.export`, which documents the last three arguments."""
    path = Path(path).expanduser()
    if path.suffix not in (".onnx", ".mindir"):
        raise ValueError(f"path must end in .onnx or .mindir, got {path.name!r}.")
    if batch_size is not None and path.suffix == ".onnx":
        raise ValueError("An ONNX file takes any number of rows. Leave batch_size out.")
    context = inspect.signature(actor.network.construct).parameters.get("context")
    if context and context.default is context.empty:
        raise ValueError(
            "This Actor's network needs a context, which a file does not take. Export an Actor "
            "round a Cell that calls the network with a fixed context, or with a part of the "
            "observation."
        )
    if env is None:
        layers = [actor]
        batch_shape = next(iter(leaves_of(actor.action_space).values())).batch_shape
        examples, rows = _seen_examples(last, batch_shape[1:], row_state), (*batch_shape, 1)[0]
    else:
        layers = _checked_layers(actor, env)
        examples, rows = examples_of(layers[-1], row_state), env.num_envs
    rows = rows if batch_size is None else whole_number("batch_size", batch_size)
    step = _GreedyStep(actor, layers)
    frames = {
        _dotted(f"frames{number or ''}", keys): row
        for number, stacks in enumerate(step.observing.stacks)
        for keys, row in stacks.items()
    }

    def arguments(rows: int) -> tuple[Nest, ...]:
        stacks = tuple(examples.like(row, (rows,)) for row in frames.values())
        started = np.arange(rows) % 2 == 1 if frames else None
        return examples.observation(rows), examples.state(rows), stacks, started

    with keeping_modes(step):
        step.set_train(False)
        if path.suffix == ".mindir":
            contents = mindir_file(step, arguments(rows))
        else:
            memory = [*_names("state", row_state), *frames, *(["started"] if frames else [])]
            inputs = [*_names("observation", examples.observation(1)), *memory]
            outputs = [_dotted("action", keys) for keys in leaves_of(layers[-1].action_space)]
            outputs += [f"next_{name}" for name in memory]
            trace = traced(step, arguments, _CHECKED_ROWS)
            contents = onnx_file(trace, trace.weights(leaving_out=[actor.stream]), inputs, outputs)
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
    """Return `env` and all that it wraps, the outermost first, if a file can hold them."""
    if not isinstance(env, Environment):
        raise TypeError(f"env must be an Environment, got {type(env).__name__}. Use make(env).")
    check_acts_in(actor.action_space, env.action_space)
    layers = list(layers_of(env))
    if cause := own_method_in(layers[:-1]):
        raise ValueError(
            f"{cause}, which a file cannot hold. Write its change as observation or action, or "
            "pass an env without it."
        )
    for cell in layers[:-1]:
        if isinstance(cell, ObsNormEnv) and not wiring_of(cell).parameters[0].asnumpy():
            raise ValueError(
                "This env's normaliser has no statistics. Pass the one that the Actor was trained "
                "in, or first load a checkpoint into a Cell that holds it."
            )
    return layers


def _names(name: str, nest: Nest) -> list[str]:
    """Return a dotted name for each leaf of a nest, such as `state.0`."""
    if not isinstance(nest, (dict, tuple)):
        return [] if nest is None else [name]
    parts = nest.items() if isinstance(nest, dict) else enumerate(nest)
    return [each for key, part in parts for each in _names(f"{name}.{key}", part)]


def _dotted(name: str, keys: Keys) -> str:
    return ".".join(map(str, (name, *keys)))
