"""The stand-in for an Actor's host operator while a policy is traced for export."""

from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import nn

from mindspore_envs.bridge.export.tracing import Trace
from mindspore_envs.bridge.outline import Tensors
from mindspore_envs.cells.heads.parts import Part


@ms.jit_class
class ActorProbe:
    """Makes the inputs of an Actor's heads outputs of the export, and their noise its inputs.

    An Actor that does not draw has no noise, and its masks are not shown.
    """

    def __init__(self, actor: nn.Cell, parts: Sequence[Part], draws: bool, trace: Trace) -> None:
        trace.held.append(actor)
        self.actor, self.parts = actor, parts
        self.output_taps = tuple(trace.tap(np.float32) for _ in parts)
        self.mask_taps = tuple(trace.tap(np.bool_) for _ in parts if draws)
        self.feeds = tuple(trace.feed(part.spec.noise) for part in parts if draws)

    def outputs(self, outputs: Tensors) -> Tensors:
        return tuple([self.output_taps[at](outputs[at]) for at in range(len(outputs))])

    def masks(self, masks: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple([_tapped(self.mask_taps[at], masks[at]) for at in range(len(masks))])

    def noises(self, batch_shape: tuple[int, ...]) -> Tensors:
        return tuple([feed(batch_shape) for feed in self.feeds])


def _tapped(tap: Any, mask: Any) -> Any:
    return None if mask is None else tap(mask)
