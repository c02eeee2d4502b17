"""Filming the instances of a batch, each into files of its own."""

from collections.abc import Iterable
from typing import Any

import gymnasium


class RecordVideo(gymnasium.wrappers.RecordVideo):
    """Gymnasium's `RecordVideo`, with `ids`: the instances of the batch to film, by default all.

    With either class, each instance's files have `instance-<id>` in their names.
    """

    def __init__(
        self,
        env: Any,
        video_folder: str,
        *args: Any,
        ids: Iterable[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(env, video_folder, *args, **kwargs)
        self.ids = None if ids is None else list(ids)


def assign_recorders(layers: list[Any], env_id: int, size: int) -> None:
    for layer in layers:
        if isinstance(layer, gymnasium.wrappers.RecordVideo) and size > 1:
            layer.name_prefix += f"-instance-{env_id}"
        if isinstance(layer, RecordVideo) and layer.ids is not None:
            if not set(layer.ids) <= set(range(size)):
                raise ValueError(f"RecordVideo's ids must be from 0 to {size - 1}: {layer.ids}.")
            if env_id not in layer.ids:
                layer.episode_trigger = layer.step_trigger = None
