"""The values that came to an environment's normalisers, which a replay buffer stores."""

from collections.abc import Sequence

from mindspore_envs.core.nests import Array, Nest, blank
from mindspore_envs.transforms.base import Normalizer

# Where a trajectory has them.
RAW = "raw"


class RawValues:
    """From now on, these normalisers keep what came to them."""

    def __init__(self, normalizers: Sequence[Normalizer]) -> None:
        self._normalizers = normalizers
        self._step: dict[str, Array] = {}
        for normalizer in normalizers:
            own = {key: blank(x.shape, x.dtype) for key, x in normalizer.blank_raw().items()}
            normalizer.raw = normalizer.raw or own
            self._step |= own

    def forget(self) -> None:
        """Let go of the last rollout's values."""
        for normalizer in self._normalizers:
            normalizer.raw = {key: self._step[key] for key in normalizer.raw or ()}

    def blanks(self, num_steps: int) -> dict[str, Array]:
        return {key: blank((num_steps, *x.shape), x.dtype) for key, x in self._step.items()}

    def latest(self) -> dict[str, Array]:
        """Of the last step or rollout, time-major, in the order of `blanks`."""
        raw = {key: x for each in self._normalizers for key, x in (each.raw or {}).items()}
        return {key: raw[key] for key in self._step}

    def undone(self, transitions: dict[str, Nest], raw: dict[str, Array]) -> dict[str, Nest]:
        """Transitions, whose observations are lists of fields, as they came to the normalisers."""
        if raw.keys() != self._step.keys():
            raise ValueError(
                "Behind normalisers a buffer stores the raw values that a Rollout supplies, and "
                "this trajectory's do not fit. Build both with the same, outermost, environment."
            )
        for normalizer in self._normalizers:
            transitions = normalizer.undone(transitions, raw)
        return transitions
