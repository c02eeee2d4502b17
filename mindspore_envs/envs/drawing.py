"""Just enough drawing for the built-in environments."""

import numpy as np

from mindspore_envs.core.nests import Array

Point = tuple[float, float]
DARK, BLUE, ORANGE = (50, 55, 65), (45, 110, 190), (235, 140, 50)
GREEN, GREY, WHITE = (70, 170, 90), (225, 228, 232), (255, 255, 255)
_WIDTH, _HEIGHT = 480, 320


class Canvas:
    """A white image that shows `width` units of the world around `centre`, with y upwards."""

    def __init__(self, width: float, centre: Point = (0.0, 0.0)) -> None:
        self._pixel = width / _WIDTH
        across = centre[0] + (np.arange(_WIDTH) - (_WIDTH - 1) / 2) * self._pixel
        down = centre[1] - (np.arange(_HEIGHT) - (_HEIGHT - 1) / 2) * self._pixel
        self.x, self.y = across[None, :], down[:, None]
        self.image = np.full((_HEIGHT, _WIDTH, 3), 255, np.uint8)

    def fill(self, depth: Array, colour: tuple[int, int, int]) -> None:
        """Paint where `depth`, the distance inside a shape, is positive, with a soft edge."""
        cover = np.clip(depth / self._pixel + 0.5, 0, 1)[..., None]
        self.image[:] = np.rint(self.image + cover * (np.array(colour) - self.image))

    def rod(self, start: Point, end: Point, radius: float, colour: tuple[int, int, int]) -> None:
        run, rise = end[0] - start[0], end[1] - start[1]
        x, y = self.x - start[0], self.y - start[1]
        along = np.clip((x * run + y * rise) / (run * run + rise * rise or 1), 0, 1)
        self.fill(radius - np.hypot(x - along * run, y - along * rise), colour)

    def disc(self, centre: Point, radius: float, colour: tuple[int, int, int]) -> None:
        self.rod(centre, centre, radius, colour)

    def square(self, centre: Point, radius: float, colour: tuple[int, int, int]) -> None:
        self.fill(radius - np.maximum(abs(self.x - centre[0]), abs(self.y - centre[1])), colour)
