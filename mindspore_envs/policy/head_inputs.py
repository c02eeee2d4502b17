"""Finding each head's inputs in a network's output, and its mask in an observation.

This needs only shapes, so it runs once for a graph or an export, which then takes the slices.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from mindspore_envs.core.nests import Nest, leaves
from mindspore_envs.spaces.agents import ACTION_MASK
from mindspore_envs.spaces.field import Shape

# A tensor's index among the leaves of its nest, and a start and a stop along its last axis.
Slice = tuple[int, int, int]
Slices = tuple[Slice, ...]
OWN_EXTRAS = ("choice", "log_prob")


class Slot:
    """The index and the shape of a tensor, which stand in its place in a nest."""

    def __init__(self, index: int, shape: Shape) -> None:
        self.index, self.shape = index, tuple(shape)

    def __repr__(self) -> str:
        return f"a tensor of shape {self.shape}"


class HeadNeeds(NamedTuple):
    """What the head of one part of the action takes.

    Attributes:
        path: The keys that lead to the part.
        widths: The widths of the separate vectors in which its input may come.
        mask_width: How many flags it takes from an action mask, which is 0 for a Box.
        num_values: The part's `num_values`.
    """

    path: tuple[Any, ...]
    widths: tuple[int, ...]
    mask_width: int
    num_values: int


class HeadInputs(NamedTuple):
    """Where each head's input and mask lie. Each may be joined from several slices.

    `inputs` and `masks` have an entry for each part of the action.
    """

    batch_shape: Shape
    has_extras: bool
    inputs: tuple[Slices, ...]
    masks: tuple[Slices, ...]


def find_inputs(output: Nest, observation: Nest, parts: Sequence[HeadNeeds]) -> HeadInputs:
    """Find each part's slices, or raise if the shapes do not fit. Both nests hold `Slot`s."""
    has_extras = _has_extras(output, parts)
    if has_extras:
        output, extras = output
        if any(key in extras for key in OWN_EXTRAS):
            raise ValueError(
                f"The Actor gives the extras {OWN_EXTRAS} itself. Rename the network's own."
            )
    given = leaves(output)
    if not given or not all(isinstance(slot, Slot) and slot.shape for slot in given):
        raise _misfit(output, parts)
    batch_shape = given[0].shape[:-1]
    inputs = _inputs(output, parts)
    taken = sum(stop - start for slices in inputs for _, start, stop in slices)
    if taken != sum(slot.shape[-1] for slot in given) or any(
        slot.shape[:-1] != batch_shape for slot in given
    ):
        raise _misfit(output, parts)
    mask = observation.get(ACTION_MASK) if isinstance(observation, dict) else None
    return HeadInputs(batch_shape, has_extras, inputs, _masks(mask, batch_shape, parts))


def _has_extras(output: Nest, parts: Sequence[HeadNeeds]) -> bool:
    if not (isinstance(output, tuple) and len(output) == 2 and isinstance(output[1], dict)):
        return False
    # The second part of a Tuple action may be a Dict, too.
    keys = {part.path[1] for part in parts if len(part.path) > 1 and part.path[0] == 1}
    return not keys or keys != output[1].keys()


def _at(nest: Nest, path: tuple[Any, ...]) -> Nest:
    for key in path:
        if isinstance(nest, tuple):
            nest = dict(enumerate(nest))
        nest = nest.get(key) if isinstance(nest, dict) else None
    return nest


def _spans(slot: Slot, widths: Sequence[int]) -> Slices:
    ends = [0, *itertools.accumulate(widths)]
    return tuple((slot.index, start, stop) for start, stop in itertools.pairwise(ends))


def _inputs(output: Nest, parts: Sequence[HeadNeeds]) -> tuple[Slices, ...]:
    if isinstance(output, Slot):
        return tuple((span,) for span in _spans(output, [sum(part.widths) for part in parts]))
    found = []
    for part in parts:
        own = _at(output, part.path)
        if isinstance(own, Slot) and own.shape[-1] == sum(part.widths):
            found.append(_spans(own, own.shape[-1:]))
        elif isinstance(own, tuple) and part.widths == tuple(
            slot.shape[-1] for slot in own if isinstance(slot, Slot)
        ):
            found.append(tuple((slot.index, 0, slot.shape[-1]) for slot in leaves(own)))
        else:
            raise _misfit(output, parts)
    return tuple(found)


def _misfit(output: Nest, parts: Sequence[HeadNeeds]) -> ValueError:
    total = sum(width for part in parts for width in part.widths)
    by_part = {".".join(map(str, part.path)): sum(part.widths) for part in parts}
    nested = f", or a nest like the action with the widths {by_part}" if parts[0].path else ""
    return ValueError(
        f"The network must give a vector of width {total} for each row{nested}, alone or with a "
        f"dict of further tensors. It gave {output}."
    )


def _masks(mask: Nest, batch_shape: Shape, parts: Sequence[HeadNeeds]) -> tuple[Slices, ...]:
    if mask is None or not any(part.mask_width for part in parts):
        return ((),) * len(parts)
    if isinstance(mask, Slot):
        # A vector may leave out the Box parts, or hold flags for them that mean nothing.
        for widths in ([part.mask_width for part in parts], [part.num_values for part in parts]):
            if _flags_in(mask, batch_shape) == sum(widths):
                spans = zip(parts, _spans(mask, widths), strict=True)
                return tuple((span,) if part.mask_width else () for part, span in spans)
        raise _mask_misfit(mask, batch_shape, parts)
    found = []
    for part in parts:
        own = _at(mask, part.path) if part.mask_width else None
        slices = (
            ()
            if own is None
            else tuple((s.index, 0, _flags_in(s, batch_shape)) for s in leaves(own))
        )
        counts = [stop for _, _, stop in slices]
        if counts and (0 in counts or sum(counts) != part.mask_width):
            raise _mask_misfit(mask, batch_shape, parts)
        found.append(slices)
    used = {index for slices in found for index, _, _ in slices}
    unused = {slot.index for slot in leaves(mask)} - used
    for part in parts:
        if not part.mask_width and (own := _at(mask, part.path)) is not None:
            unused -= {slot.index for slot in leaves(own)}
    if unused:
        raise _mask_misfit(mask, batch_shape, parts)
    return tuple(found)


def _flags_in(slot: Slot, batch_shape: Shape) -> int:
    return (
        math.prod(slot.shape[len(batch_shape) :])
        if slot.shape[: len(batch_shape)] == batch_shape
        else 0
    )


def _mask_misfit(mask: Nest, batch_shape: Shape, parts: Sequence[HeadNeeds]) -> ValueError:
    shape = (*batch_shape, sum(part.mask_width for part in parts))
    return ValueError(
        f'observation["{ACTION_MASK}"] must have a flag for each value of the action: the shape '
        f"{shape}, or a nest like the action. It is {mask}. If it is no such mask, rename it."
    )
