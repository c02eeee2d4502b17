"""PySC2's function calls as a Dict of integers, and the masks that say which are legal."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from mindspore_envs.core.nests import Array
from mindspore_envs.spaces.field import GymSpace, Shape

FUNCTION, RAW_UNITS = "function", "raw_units"
# Arguments of the raw interface. Despite their names, we give them as rows of `raw_units`.
_SELECTION, _TARGET = "unit_tags", "target_unit_tag"


def unit_rows(spec: Any) -> int | None:
    """Return how many units the raw interface can address, or `None` for another interface."""
    return next((kind.sizes[0] for kind in spec.types if kind.name == _TARGET), None)


class Calls:
    """Converts one player's actions into PySC2's function calls, and builds their masks.

    `spec` is that player's `ValidActions`, and `rows` is the padded length of `raw_units`.
    """

    def __init__(self, spec: Any, rows: int | None) -> None:
        self._arguments = [[kind.name for kind in function.args] for function in spec.functions]
        self._is_raw = unit_rows(spec) is not None
        # For each part of the action, how many values each of its elements can take.
        self._counts = {FUNCTION: np.array(len(self._arguments))}
        for kind in spec.types:
            self._counts[kind.name] = np.array(kind.sizes if kind.sizes[1:] else kind.sizes[0])
        if self._is_raw:
            # The spec's size for a selection is the most units that it may hold.
            self._counts[_SELECTION] = np.full(int(self._counts[_SELECTION]), rows)
            self._counts[_TARGET] = np.array(rows)
            self._needs_units = np.array([_SELECTION in names for names in self._arguments])

    def spaces(self, axis: Shape) -> dict[str, GymSpace]:
        return {
            name: spaces.MultiDiscrete(np.tile(counts, axis + (1,) * counts.ndim))
            if axis or counts.ndim
            else spaces.Discrete(int(counts))
            for name, counts in self._counts.items()
        }

    def widths(self) -> dict[str, int]:
        return {name: int(counts.sum()) for name, counts in self._counts.items()}

    def masks(self, observation: Mapping[str, Any]) -> dict[str, Array]:
        masks = {name: np.ones(width, bool) for name, width in self.widths().items()}
        if not self._is_raw:
            masks[FUNCTION][:] = False
            masks[FUNCTION][np.asarray(observation["available_actions"], int)] = True
            return masks
        # PySC2 would take a row past the last unit for a tag. With no units, the first row stays
        # legal so that a softmax is finite, and no function that would read it is.
        units = len(observation[RAW_UNITS])
        masks[_TARGET][max(units, 1) :] = False
        masks[_SELECTION] = np.tile(masks[_TARGET], len(self._counts[_SELECTION]))
        if not units:
            masks[FUNCTION] = ~self._needs_units
        return masks

    def call(self, action: Mapping[str, Array]) -> tuple[int, list[list[int]]]:
        """Return the id of an action's function, and the arguments that it takes."""
        function = int(action[FUNCTION])
        values = {name: np.ravel(action[name]).tolist() for name in self._arguments[function]}
        if _SELECTION in values:
            values[_SELECTION] = list(dict.fromkeys(values[_SELECTION]))
        return function, list(values.values())
