"""The arguments of `make`, checked once and handed to an engine."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from mindspore_envs.core.arguments import check_memory, positive_number, whole_number
from mindspore_envs.spaces.info import declared_info


@dataclasses.dataclass
class Options:
    num_envs: int | None = None
    backend: str | None = None
    seed: Any = None
    wrappers: Sequence[Callable[..., Any]] = ()
    env_kwargs: Mapping[str, Any] | None = None
    info: Mapping[str, Any] | None = None
    autoreset: bool | None = None
    narrow: bool = True
    num_workers: int | None = None
    wait_num: int | None = None
    wait_timeout: float | None = None
    step_timeout: float | None = None
    max_restarts: int = 0
    resumable: bool = False
    reward_shape: Any = None
    optional_info: Mapping[str, Any] | None = None
    # Not an argument: whether the same id or factory builds every instance.
    has_one_factory: bool = dataclasses.field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        for name in ("num_envs", "num_workers", "wait_num"):
            if getattr(self, name) is not None:
                setattr(self, name, whole_number(name, getattr(self, name)))
        for name in ("wait_timeout", "step_timeout"):
            if getattr(self, name) is not None:
                setattr(self, name, positive_number(name, getattr(self, name)))
        for name in ("autoreset", "narrow", "resumable"):
            if getattr(self, name) not in (None, True, False):
                raise TypeError(f"{name} must be True or False, got {getattr(self, name)!r}.")
        if not isinstance(self.env_kwargs, (Mapping, type(None))):
            raise TypeError(f"env_kwargs must be a dict, got {self.env_kwargs!r}.")
        self.max_restarts = whole_number("max_restarts", self.max_restarts, least=0)
        if (shape := self.reward_shape) is not None:
            lengths = shape if isinstance(shape, (tuple, list)) else [shape]
            self.reward_shape = tuple(whole_number("Each of reward_shape", n) for n in lengths)
            size = 8 * math.prod(self.reward_shape) * self.size
            check_memory(size, "A batch of such rewards", "Correct reward_shape.")
        self.wrappers = _checked_wrappers(self.wrappers)
        self.optional_info = declared_info(self.optional_info or {})
        self.info = declared_info(self.info or {}) | self.optional_info

    @property
    def size(self) -> int:
        """The number of instances, also where there is no batch axis."""
        return self.num_envs or 1

    @property
    def resets_itself(self) -> bool:
        return self.num_envs is not None if self.autoreset is None else bool(self.autoreset)

    def refuse(self, *names: str, why: str) -> None:
        """Raise `ValueError`, with the reason `why`, if any of these options was given."""
        for name in names:
            if getattr(self, name):
                raise ValueError(f"{name} cannot be used here: {why}.")

    def refuse_worker_options(self) -> None:
        self.refuse(
            "num_workers",
            "wait_timeout",
            "step_timeout",
            "max_restarts",
            why=f'the {self.backend} backend has no workers; use backend="process" or "ray"',
        )


def _checked_wrappers(wrappers: Any) -> tuple[Callable[..., Any], ...]:
    if not isinstance(wrappers, Iterable):
        raise TypeError(
            f"wrappers must be a list, such as wrappers=[FrameStack], got {wrappers!r}."
        )
    wrappers = tuple(wrappers)
    for wrapper in wrappers:
        target = wrapper.func if isinstance(wrapper, functools.partial) else wrapper
        kind = target if isinstance(target, type) else type(target)
        if any(base.__module__ == "mindspore.nn.cell" for base in kind.__mro__):
            raise TypeError(
                f"{kind.__name__} is a cell, which wraps the whole batch. Write "
                f"{kind.__name__}(make(...)) instead of passing it in wrappers."
            )
        if not callable(wrapper):
            raise TypeError(
                f"Each of wrappers must be a wrapper class or a functools.partial of one, "
                f"got {wrapper!r}."
            )
    return wrappers
