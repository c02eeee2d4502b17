"""Wrappers that reshape images."""

import collections
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.errors import require
from mindspore_envs.core.nests import Array
from mindspore_envs.spaces.layout import Layout, repeated
from mindspore_envs.wrappers.atari import Env, Start

_ATARI_SCREEN, _ATARI_SIZE = (210, 160), 84
# Five rows of that screen make two of the result, whatever the other rows hold.
_BANDS, _BAND_ROWS = 42, 5


class _BoxWrapper(gymnasium.ObservationWrapper[Any, Any, Any]):
    def __init__(self, env: Env, needs: str = "a Box", ranks: Any = range(33)) -> None:
        super().__init__(env)
        box = env.observation_space
        if not isinstance(box, spaces.Box) or len(box.shape) not in ranks:
            raise ValueError(
                f"{type(self).__name__} needs {needs} as its observation, got {box}. Leave it out, "
                "or put a gymnasium.wrappers.TransformObservation that gives one before it."
            )
        self._box = box


class WarpFrame(_BoxWrapper):
    """A wrapper that makes an image grey, and resizes it to a square by averaging over areas.

    The observation has the shape `(size, size)`. It is uint8 if the image was, and otherwise
    float32.

    Args:
        env: One Gymnasium instance whose observation is a Box of shape `(height, width)`, or that
            followed by 1 or 3 channels.
        size: The side of the square.

    Raises:
        ValueError: The observation is not such an image.
        ImportError: OpenCV, which comes with the `atari` extra, is not installed.

    Example:
        >>> make("ALE/Pong-v5", wrappers=[wrappers.WarpFrame]).reset().shape
        (84, 84)
    """

    unsaved_attributes = ("_screen",)

    def __init__(self, env: Env, size: int = 84) -> None:
        super().__init__(env, "an image of shape (height, width) or (height, width, 3)", (2, 3))
        box = self._box
        if box.shape[2:] not in ((), (1,), (3,)):
            raise ValueError(
                f"WarpFrame needs one or three channels, last; got {box.shape}. Put it before any "
                "wrapper that stacks or transposes frames."
            )
        require("cv2", "atari")
        self._shape = (whole_number("size", size),) * 2
        self._dtype: Any = np.uint8 if box.dtype == np.uint8 else np.float32
        self._bounds = box.low.min(), box.high.max()
        self.observation_space = spaces.Box(*self._bounds, self._shape, self._dtype)
        is_atari = (box.shape[:2], size) == (_ATARI_SCREEN, _ATARI_SIZE) and box.dtype == np.uint8
        self._screen = _ShrunkScreen() if is_atari else None

    def observation(self, observation: Any) -> Array:
        import cv2

        image: Any = np.asarray(observation, self._dtype)
        if image.shape[2:] == (3,):
            image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        if self._screen and image.shape == _ATARI_SCREEN:
            return self._screen.redrawn(image)
        image = cv2.resize(image, self._shape, interpolation=cv2.INTER_AREA)
        # Rounding can take an average of floats just past the bounds.
        return image if self._dtype is np.uint8 else image.clip(*self._bounds)


class _ShrunkScreen:
    """Resizes an Atari screen, redoing only the bands of rows that have changed since the last.

    Resizing costs as much as emulating a frame, and most bands of a screen stay as they were.
    """

    def __init__(self) -> None:
        self._bands = np.zeros((_BANDS, _BAND_ROWS * _ATARI_SCREEN[1]), np.uint8)
        self._shrunk = np.zeros((_BANDS, 2 * _ATARI_SIZE), np.uint8)

    def redrawn(self, screen: Array) -> Array:
        import cv2

        bands, shrunk = screen.reshape(_BANDS, -1).copy(), self._shrunk.copy()
        (changed,) = (bands != self._bands).any(1).nonzero()
        if count := len(changed):
            rows = bands.take(changed, 0).reshape(count * _BAND_ROWS, -1)
            small = cv2.resize(rows, (_ATARI_SIZE, 2 * count), interpolation=cv2.INTER_AREA)
            shrunk[changed] = small.reshape(count, -1)
        # Together and last, so that an interrupt leaves the two in agreement.
        self._bands, self._shrunk = bands, shrunk
        return shrunk.reshape(_ATARI_SIZE, _ATARI_SIZE).copy()


class ScaledFloatFrame(_BoxWrapper):
    """A wrapper that maps the observation from its bounds onto [0, 1], as float32.

    Args:
        env: One Gymnasium instance whose observation is a Box with finite bounds.

    Raises:
        ValueError: The observation is not such a Box.

    Example:
        >>> env = make("MountainCar-v0", wrappers=[wrappers.ScaledFloatFrame])
        >>> position, speed = env.reset().tolist()
        >>> speed  # It is 0, halfway between its bounds.
        0.5
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._low, high = self._box.low.astype(float), self._box.high.astype(float)
        if max(-self._low.min(), high.max()) >= np.finfo(np.float32).max:
            raise ValueError(
                f"ScaledFloatFrame needs finite bounds, got {self._box}. Leave it out, and "
                "write ObsNormEnv(make(...)) instead."
            )
        self._span = np.where(high > self._low, high - self._low, 1)
        self.observation_space = spaces.Box(0, 1, self._box.shape, np.float32)

    def observation(self, observation: Any) -> Array:
        return np.asarray(((observation - self._low) / self._span).clip(0, 1), np.float32)


class ObsTransposeWrapper(_BoxWrapper):
    """A wrapper that puts an image's channels first, as MindSpore's convolutions take them.

    The shape `(..., height, width, channels)` becomes `(..., channels, height, width)`, and the
    dtype is kept.

    Args:
        env: One Gymnasium instance whose observation is a Box with three axes or more.

    Raises:
        ValueError: The observation is not such a Box.

    Example:
        >>> make("ALE/Pong-v5", wrappers=[wrappers.ObsTransposeWrapper]).reset().shape
        (3, 210, 160)
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env, "an image with a channel axis", range(3, 33))
        low, high = self.observation(self._box.low), self.observation(self._box.high)
        self.observation_space = spaces.Box(low, high, dtype=low.dtype.type)

    def observation(self, observation: Any) -> Array:
        return np.moveaxis(np.asarray(observation, self._box.dtype), -1, -3)


class RamWrapper(_BoxWrapper):
    """A wrapper that shows a vector, such as an Atari's RAM, as a float32 image of `(n, 1, 1)`.

    Args:
        env: One Gymnasium instance whose observation is a Box of shape `(n,)`.

    Raises:
        ValueError: The observation is not such a Box.

    Example:
        >>> ram = {"obs_type": "ram"}
        >>> make("ALE/Pong-v5", wrappers=[wrappers.RamWrapper], env_kwargs=ram).reset().shape
        (128, 1, 1)
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env, 'a vector, such as obs_type="ram" gives,', (1,))
        low, high = self.observation(self._box.low), self.observation(self._box.high)
        self.observation_space = spaces.Box(low, high)

    def observation(self, observation: Any) -> Array:
        return np.array(observation, np.float32).reshape(-1, 1, 1)


class FrameStack(gymnasium.ObservationWrapper[Any, Any, Any]):
    """A wrapper that shows the last `n_frames` observations on a new first axis, oldest first.

    A reset repeats the first frame. Unlike Gymnasium's own, it copies each frame as it comes.
    `FrameStackEnv` does the same for a whole batch on any backend, and for a team.

    Args:
        env: One Gymnasium instance.
        n_frames: How many observations to show.

    Example:
        >>> make("Pendulum-v1", 2, wrappers=[wrappers.FrameStack]).reset().shape
        (2, 4, 3)
    """

    def __init__(self, env: Env, n_frames: int = 4) -> None:
        super().__init__(env)
        self.n_frames = whole_number("n_frames", n_frames)
        self._layout = Layout(env.observation_space, "observation", narrow=False)
        self._frames: collections.deque[list[Array]] = collections.deque(maxlen=self.n_frames)
        self.observation_space = repeated(env.observation_space, self.n_frames)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        self._frames.clear()
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> Any:
        frame = [part.copy() for part in self._layout.check_output(observation)]
        self._frames.extend([frame] * (1 if self._frames else self.n_frames))
        return self._layout.join(map(np.array, zip(*self._frames, strict=True)))
