"""Filming the instances of a batch, each into files of its own."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gymnasium


class RecordVideo(gymnasium.wrappers.RecordVideo):
    """Gymnasium's `RecordVideo`, with a choice of the instances to film. It needs `moviepy`.

    With this class or Gymnasium's, the files of a batch of several have `instance-<id>` in their
    names. A file is complete when its episode ends or the environment is closed.

    Args:
        env: One Gymnasium instance with the render mode `"rgb_array"`.
        video_folder: The folder for the files.
        args: Further arguments of Gymnasium's class.
        ids: The instances of the batch to film; by default, all.
        kwargs: Further keyword arguments of Gymnasium's class, such as `episode_trigger`.

    Raises:
        ValueError: From `make`, if an id is outside the batch.

    Example:
        >>> import functools, os
        >>> record = functools.partial(wrappers.RecordVideo, video_folder="videos", ids=[1])
        >>> drawn = {"render_mode": "rgb_array"}
        >>> with make("CartPole-v1", 2, wrappers=[record], env_kwargs=drawn) as env:
        ...     _ = env.reset(), env.step([0, 0])
        >>> os.listdir("videos")
        ['rl-video-instance-1-episode-0.mp4']
    """

    def __init__(
        self,
        env: Any,
        video_folder: str,
        *args: Any,
        ids: Iterable[int] | None = None,
        **kwargs: Any,
    ) -> None:
        with warnings.catch_warnings():
            # Gymnasium warns if the folder exists, as it does once the first instance is built.
            if not any(Path(video_folder).glob("*.mp4")):
                warnings.filterwarnings("ignore", ".*Overwriting existing videos")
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
