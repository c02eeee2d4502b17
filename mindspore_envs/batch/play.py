"""What an engine needs to know of a policy that runs beside its instances."""

from collections.abc import Callable
from typing import Any, Protocol

from mindspore_envs.batch.sheet import Sheet
from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table
from mindspore_envs.core.nests import Array


class Steps(Protocol):
    """Some instances that a policy can move: an engine, or a worker's share of one."""

    spec: Spec
    table: Table

    def step(self, ids: Array | None) -> None: ...

    def step_without_info(self, ids: Array | None) -> None: ...


class Run(Protocol):
    """A script that is ready to play. It lasts as long as someone holds it."""

    sheet: Sheet

    def play(self, cue: Any) -> None:
        """Go from the sheet's inputs to its outputs. `cue` is the script's own, and pickles."""


class Script(Protocol):
    """A policy, and what to record of it. It pickles, and needs no MindSpore."""

    num_steps: int

    def form(self) -> Sheet:
        """The sheet of one instance, as blanks."""

    def rehearse(
        self, steps: Steps, sheet: Sheet, first_id: int, cores: int, pulse: Callable[[], bool]
    ) -> Run:
        """Get ready to move `steps`, whose instances are those of the batch from `first_id` on.

        `pulse` is called before each step, and stops the rollout by returning false.
        """
