"""Filming the first instance of an environment into one file."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mindspore_envs.cells.environment import Environment, wiring_of
from mindspore_envs.cells.wrappers.chain import layers_of
from mindspore_envs.core.errors import require
from mindspore_envs.core.nests import Array

_USUAL_FPS = 30
# FFmpeg's options. Players want an MP4's sides even, and a GIF needs a palette of its own.
_ENCODINGS = {
    ".mp4": ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p"],
    ".gif": ["-vf", "split[a][b];[a]palettegen[p];[b][p]paletteuse=dither=none"],
}


@contextlib.contextmanager
def filming(env: Environment, video: Any) -> Iterator[Callable[[], None]]:
    """Give a function that adds a frame to the file `video`, or does nothing if that is `None`.

    The file takes its name when the block ends well, so a failure leaves an older one whole.
    """
    if video is None:
        yield lambda: None
        return
    path = Path(video).expanduser() if isinstance(video, (str, os.PathLike)) else Path()
    if path.suffix.lower() not in _ENCODINGS:
        raise ValueError(f"video must be the path of an .mp4 or a .gif file, got {video!r:.80}.")
    program = require("imageio_ffmpeg", "render").get_ffmpeg_exe()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        encoder = _Encoder(program, Path(folder, "film" + path.suffix.lower()), _fps_of(env))
        try:
            yield lambda: encoder.add(_frame_of(env))
            encoder.finish()
        finally:
            encoder.stop()
        encoder.path.replace(path)


def _fps_of(env: Environment) -> float:
    driver = wiring_of(list(layers_of(env))[-1]).driver
    return (driver.render_fps() if driver else None) or _USUAL_FPS


def _frame_of(env: Environment) -> Array:
    frame = np.asarray(env.render([0])[0] if env.batched else env.render())
    if frame.dtype != np.uint8 or frame.shape[2:] != (3,):
        raise ValueError(
            "A video needs frames of uint8 with the shape (height, width, 3), and render gave "
            f'{frame.dtype} of shape {frame.shape}. Pass env_kwargs={{"render_mode": "rgb_array"}} '
            "to make, or have your own render return such a frame."
        )
    return frame


class _Encoder:
    """FFmpeg, which is started by the first frame, and is given the others as they come."""

    def __init__(self, program: str, path: Path, fps: float) -> None:
        self.path, self._program, self._fps = path, program, fps
        self._process: Any = None
        self._shape: tuple[int, ...] = ()

    def add(self, frame: Array) -> None:
        if self._process is None:
            self._start(frame.shape)
        if frame.shape != self._shape:
            raise ValueError(
                f"A video's frames must have one size, and render gave {self._shape} and then "
                f"{frame.shape}."
            )
        try:
            self._process.stdin.write(frame.tobytes())
        except OSError:  # It has ended, and says why.
            self.finish()
            raise

    def _start(self, shape: tuple[int, ...]) -> None:
        source = f"-f rawvideo -pix_fmt rgb24 -s {shape[1]}x{shape[0]} -r {self._fps} -i -".split()
        options = "-loglevel", "error", *source, *_ENCODINGS[self.path.suffix]
        command = [self._program, *options, f"file:{self.path}"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
        self._shape = shape

    def finish(self) -> None:
        message = self._process.communicate()[1].decode(errors="replace")
        if self._process.returncode:
            raise OSError(f"FFmpeg could not write the video: {message}")

    def stop(self) -> None:
        if self._process is not None and self._process.returncode is None:
            self._process.kill()
            self._process.communicate()
