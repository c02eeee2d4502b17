"""Rescaling actions beside the instances."""

from mindspore_envs.core.nests import Array
from mindspore_envs.spaces.bounds import Bounds
from mindspore_envs.spaces.field import Field
from mindspore_envs.transforms.base import Stage
from mindspore_envs.transforms.lens import Lens


class _Rescaling(Lens):
    def __init__(self, fields: list[Field]) -> None:
        self._bounds = [Bounds(field) if field.dtype.kind == "f" else None for field in fields]

    def act(self, action: list[Array]) -> list[Array]:
        parts = zip(self._bounds, action, strict=True)
        return [bounds.scale(part) if bounds else part for bounds, part in parts]


class RescaleStage(Stage):
    """Only a rollout on the host uses it. A graph does the same with operators."""

    def __init__(self, fields: list[Field]) -> None:
        self._lens = _Rescaling(fields)

    def lens(self) -> Lens:
        return self._lens
