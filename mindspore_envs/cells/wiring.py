"""What the library's cells know about each other, beyond the public interface."""

import dataclasses
import weakref
from typing import Any, TypeVar

from mindspore import Parameter

from mindspore_envs.batch.driver import Driver
from mindspore_envs.cells.spaces.space import Space
from mindspore_envs.transforms.base import Transform

_Class = TypeVar("_Class", bound=type)
_FUSING: set[type] = set()


@dataclasses.dataclass
class Wiring:
    """What the library knows of one `Environment`'s insides. `wiring_of` gives it."""

    # It defines only `step` and has nothing beneath it, so its info is worked out from that.
    derives_info: bool
    # It does just what its `driver` or its `transform` does, so a cell around it may call that.
    fuses: bool
    driver: Driver | None = None
    transform: Transform | None = None
    # The `Moments` of each of the transform's statistics.
    parameters: tuple[Parameter, ...] = ()
    # The environment that it wraps.
    inner: Any = None
    # The keys of its info beyond the standard ones, and beyond those of the inner environment.
    info_spaces: dict[str, Space] = dataclasses.field(default_factory=dict)
    first_seed: int | None = None
    # What frees the storage of each Rollout over its driver.
    releases: list["weakref.WeakMethod[Any]"] = dataclasses.field(default_factory=list)
    # The host Rollout that `evaluate` last built for it, if there is one.
    evaluation: list[Any] = dataclasses.field(default_factory=list)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"evaluation": []}

    def release_dependents(self) -> None:
        while self.releases:
            if release := self.releases.pop()():
                release()


def fuses(cls: _Class) -> _Class:
    """Mark a class as one whose work a cell around it may do in its own operator.

    A subclass may change a step, and so does not inherit the mark.
    """
    _FUSING.add(cls)
    return cls


def is_fusing(cls: type) -> bool:
    return cls in _FUSING
