"""The values that came to an environment's normalisers, which a replay buffer stores."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array, Nest, blank
from mindspore_envs.spaces.layout import Layout
from mindspore_envs.transforms.base import Normalizer

# Where a trajectory has them. If that is an empty dict, the trajectory's own values are raw.
RAW = "raw"
# Beside each is what the normaliser made of it, which tells whether the trajectory was edited.
_SHOWN = "shown."
_OBSERVATIONS = ("observation", "next_observation")


class RawValues:
    """Makes normalisers keep their inputs, and swaps those back into a step or a trajectory.

    `layout` is that of their observations. With `keeps_shown`, they also keep their outputs for a
    single step.
    """

    def __init__(
        self, normalizers: Sequence[Normalizer], layout: Layout, keeps_shown: bool = False
    ) -> None:
        self._normalizers, self._layout = normalizers, layout
        self._step: dict[str, Array] = {}
        for normalizer in normalizers:
            own = {key: blank(x.shape, x.dtype) for key, x in normalizer.blank_raw().items()}
            normalizer.raw = normalizer.raw or own
            normalizer.keeps_shown |= keeps_shown
            self._step |= own
        self._keys = {prefix + key for key in self._step for prefix in ("", _SHOWN)}
        self._field_keys = [
            [f"{name}.{at}" for at in range(len(layout.fields))] for name in _OBSERVATIONS
        ]

    def forget(self) -> None:
        """Let go of the last rollout's values."""
        for normalizer in self._normalizers:
            normalizer.raw = {key: self._step[key] for key in normalizer.raw or ()}

    def blanks(self, num_steps: int) -> dict[str, Array]:
        return {key: blank((num_steps, *x.shape), x.dtype) for key, x in self._step.items()}

    def latest(self) -> dict[str, Array]:
        """Return the last step's or rollout's raw values, time-major, in the order of `blanks`."""
        raw = {key: x for each in self._normalizers for key, x in (each.raw or {}).items()}
        return {key: raw[key] for key in self._step}

    def of_latest_step(
        self, seen: list[Array], following: list[Array], reward: Array
    ) -> tuple[list[Array], list[Array], Array]:
        """Check that these values are the latest step's, and return their raw form."""
        if not self._step:
            return seen, following, reward
        values = {"reward": reward}
        for keys, fields in zip(self._field_keys, (seen, following), strict=True):
            values.update(zip(keys, fields, strict=True))
        shown = {key: x for each in self._normalizers for key, x in each.shown.items()}
        for key, raw in self.latest().items():
            if key not in shown or not _is_same(values[key], shown[key]):
                raise ValueError(
                    "Behind normalisers, add_step stores the raw values of the environment's "
                    f"latest step, and this {self._name_of(key)} is not of that step. Call it "
                    "after each step, with the observation from before that step. To change a "
                    "value, put a Wrapper of your own inside the normalisers."
                )
            values[key] = raw
        seen, following = ([values[key] for key in keys] for keys in self._field_keys)
        return seen, following, values["reward"]

    def attached(self, trajectory: dict[str, Nest], raw: dict[str, Array]) -> dict[str, Nest]:
        """Return a Rollout's trajectory with its raw values added, if there are normalisers."""
        if not raw:
            return trajectory
        shown = self._by_key(trajectory)
        return trajectory | {RAW: raw | {_SHOWN + key: shown[key] for key in raw}}

    def undone(
        self, trajectory: Mapping[str, Nest], read: Callable[[Any], Any] | None
    ) -> Mapping[str, Nest]:
        """Return the trajectory with the raw values in place of the normalised ones.

        `read` turns a tensor into an array. Without it the values are blanks, and not compared.
        """
        raw = trajectory.get(RAW)
        if raw == {} or (raw is None and not self._keys):
            return trajectory
        if not isinstance(raw, Mapping) or raw.keys() != self._keys:
            raise ValueError(
                "Behind normalisers a buffer stores the raw values that a Rollout supplies, and "
                "this trajectory's do not fit. Build both with the same, outermost, environment, "
                'and keep the trajectory\'s "raw".'
            )
        values = self._by_key(trajectory)
        for key in self._step:
            if read and not _is_same(read(values[key]), read(raw[_SHOWN + key])):
                raise ValueError(
                    f"The trajectory's {self._name_of(key)} was changed after it was normalised, "
                    "and a buffer stores raw values. Take `steps = buffer.unnormalized(steps)` "
                    "first, make the change in that, and add it."
                )
            values[key] = raw[key]
        seen, following = (self._layout.join(map(values.get, keys)) for keys in self._field_keys)
        info = {**trajectory["info"], "next_observation": following}
        return {**trajectory, "observation": seen, "reward": values["reward"], "info": info}

    def _by_key(self, trajectory: Mapping[str, Nest]) -> dict[str, Any]:
        """Return the values that normalisers may change, under the keys of their raw values."""
        values = {"reward": trajectory["reward"]}
        nests = trajectory["observation"], trajectory["info"]["next_observation"]
        for keys, nest in zip(self._field_keys, nests, strict=True):
            values.update(zip(keys, self._layout.split(nest), strict=True))
        return values

    def _name_of(self, key: str) -> str:
        name, _, at = key.partition(".")
        return self._layout.fields[int(at)].name.replace("observation", name, 1) if at else name


def _is_same(given: Any, shown: Any) -> bool:
    given, shown = np.asarray(given), np.asarray(shown)
    if given.shape != shown.shape:
        return False
    if given.dtype == shown.dtype and given.tobytes() == shown.tobytes():  # Several times as fast.
        return True
    return np.array_equal(given, shown, equal_nan=True)
