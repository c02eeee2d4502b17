"""What the library's cells know about each other, beyond the public interface."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from mindspore_envs.batch.driver import Driver
from mindspore_envs.batch.host import Host
from mindspore_envs.cells.spaces.space import Space
from mindspore_envs.transforms.base import Stage

_Class = TypeVar("_Class", bound=type)
_FUSING: set[type] = set()


@dataclasses.dataclass
class Wiring:
    """Every `Environment` has one, which `wiring_of` gives."""

    # It defines only `step`, so its info is worked out from that.
    derives_info: bool
    # The same methods on arrays, if nothing between them and the graph changes the results. A
    # Rollout or a normaliser then adds its work to the host's operator instead of taking another.
    host: Host | None = None
    # The driver and the stages after it, if that is all it does. A policy can then run there too.
    beside: tuple[Driver, tuple[Stage, ...]] | None = None
    # The environment that it wraps.
    inner: Any = None
    # The keys of its info beyond the standard ones, and beyond those of the inner environment.
    info_spaces: dict[str, Space] = dataclasses.field(default_factory=dict)
    # Only the innermost environment has one.
    render_mode: Callable[[], str | None] | None = None
    first_seed: int | None = None

    def offer_host(self, owner: object, host: Host) -> None:
        if type(owner) in _FUSING:
            self.host = host

    def offer_driver(self, owner: object, driver: Driver) -> None:
        if type(owner) in _FUSING:
            self.host, self.beside = driver, (driver, ())

    def offer_stage(self, owner: object, inner: "Wiring", stage: Stage) -> None:
        if type(owner) in _FUSING and inner.beside:
            self.beside = inner.beside[0], (*inner.beside[1], stage)


def fuses(cls: _Class) -> _Class:
    """Declares that a cell's methods do exactly what the NumPy object that it offers does.

    A subclass does not inherit this, since it may have changed what a step does.
    """
    _FUSING.add(cls)
    return cls
