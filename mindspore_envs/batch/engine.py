"""The interface that every backend implements."""

import abc
import contextlib
from typing import Any, NoReturn

from mindspore_envs.batch.rollouts import RolloutPlan, RolloutRunner
from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table
from mindspore_envs.core.nests import Array
from mindspore_envs.core.seeds import Seeds
from mindspore_envs.core.snapshots import Form
from mindspore_envs.core.system import usable_cores

# The instances that a call is about; `None` is all of them.
Ids = Array | None
EVERY_ROW = slice(None)
_NO_INSTANCES = (
    "This simulator has no Python instances for call, get_attr or set_attr to reach. "
    "Configure it when you build it."
)
_NO_STATE = (
    'Only backend="compiled", and Python instances built with make(..., resumable=True), can take '
    "and restore their state. With any other, load your checkpoint alone and call reset, which "
    "loses only the episodes in progress."
)


def rows_of(ids: Ids) -> Any:
    """Return the NumPy index that selects these instances' rows."""
    return EVERY_ROW if ids is None else ids


def refuse_branching() -> NoReturn:
    raise ValueError(
        'snapshot and restore need a compiled environment: give make `backend="compiled"`. Python '
        "instances that were built with `resumable=True` can be copied outside a graph, random "
        "generators included, with `other.set_state(env.get_state())`."
    )


class Branching(abc.ABC):
    """An engine's interface for snapshots. `has_ended` has a flag for each instance named."""

    form: Form

    @abc.abstractmethod
    def accepted(self, snapshot: dict[str, Array], rows: Array) -> dict[str, Array]:
        """Check that these rows come from a like environment, and return them in today's format."""

    @abc.abstractmethod
    def snapshot(self, ids: Ids, has_ended: Array) -> dict[str, Array]:
        """Return a snapshot of these instances. Its arrays may be views."""

    @abc.abstractmethod
    def restore(self, snapshot: dict[str, Array], rows: Array, ids: Ids, has_ended: Array) -> None:
        """Make each instance a copy of its row, and write its observation."""

    @abc.abstractmethod
    def resume_ended(self, ids: Array) -> None:
        """After `set_state`, write the last results of these instances, which have ended."""

    @abc.abstractmethod
    def stand_still(self, ids: Array) -> None:
        """Write the results of a step for these instances, which had ended before it."""


class Engine(abc.ABC):
    """The code behind a backend. It steps instances with the actions in `table`.

    It leaves the results in that table too. The driver has checked every argument, and names an
    instance only when it may be moved.
    """

    spec: Spec
    table: Table
    config: Any = None
    branching: Branching | None = None
    # Whether the instances have their seeds from construction, and need no call to `seed`.
    starts_seeded = False
    # Whether a forked child gets a working copy of its own. Otherwise the driver refuses it there.
    survives_fork = False
    # Whether a step takes less time than even a small network does.
    steps_are_cheap = False
    # Whether its steps run MindSpore's operators, which must not overlap with the caller's graphs.
    uses_tensors = False
    moving: Any = EVERY_ROW
    # Set from another thread, to have a rollout stop before its next step.
    is_halted = False

    def __init__(self, size: int) -> None:
        self.size = size
        # Instances whose sent steps are complete, until `collect` reports them.
        self.finished: list[int] = []

    def listed(self, ids: Ids) -> list[int]:
        return list(range(self.size)) if ids is None else ids.tolist()

    @abc.abstractmethod
    def seed(self, seeds: Seeds) -> None:
        """Keep a seed for each instance's next explicit reset."""

    @abc.abstractmethod
    def reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        """Start new episodes, and write their first observations."""

    @abc.abstractmethod
    def step(self, ids: Ids) -> None:
        """Step, reset what ended if autoreset is on, and write every result column."""

    def step_without_info(self, ids: Ids) -> None:
        """Step as `step` does, except that the info's columns need not be written."""
        self.step(ids)

    @property
    def largest_share(self) -> int:
        """The most instances that one copy of a rollout's policy has to serve."""
        return self.size

    def finest_share(self, num_steps: int) -> int:
        """Return `largest_share` for a rollout of this length that needs no Python in a step."""
        return self.largest_share

    def load(self, plan: RolloutPlan) -> RolloutRunner:
        """Put a policy beside the instances."""
        cores = usable_cores()
        return plan.bind(self, plan.form().allocate(self.size), 0, cores, self.may_go_on)

    def may_go_on(self) -> bool:
        return not self.is_halted

    def check_subset(self) -> None:  # noqa: B027
        """Raise `ValueError` if this engine can step only all its instances together."""

    def check_reset(self, ids: Ids, options: dict[str, Any] | None) -> None:  # noqa: B027
        """Raise `ValueError` if this engine cannot do such a reset."""

    def send(self, ids: Ids) -> None:
        """Start steps. An engine that cannot overlap work finishes them here."""
        self.step(ids)
        self.finished += self.listed(ids)

    def collect(self, timeout: float | None) -> list[int]:
        """Return the sent instances that have finished since the last call.

        If there is none, it waits up to `timeout` seconds for one.
        """
        finished, self.finished = self.finished, []
        return finished

    def abandon(self) -> None:
        """After a failure, drop every step in flight, so that no stale result follows."""
        self.finished = []

    def recover(self) -> None:
        """Return to a known state, with nothing in flight, after an interrupt.

        The interrupt may have come between any two lines, so no bookkeeping can be trusted. This
        may itself be interrupted, and is then called again. The driver calls it before any other
        method, `close` included, and lets no instance step until it has been reset.
        """
        self.abandon()

    def disown(self) -> None:  # noqa: B027
        """In a forked child that may not use this engine, let go of what ties it to the parent."""

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], ids: Ids) -> list[Any]:
        """Call a method of these instances, and give the results in their order."""
        raise ValueError(_NO_INSTANCES)

    def get_attr(self, name: str) -> list[Any]:
        raise ValueError(_NO_INSTANCES)

    def set_attr(self, name: str, value: Any, ids: Ids) -> None:
        raise ValueError(_NO_INSTANCES)

    def info_keys_seen(self) -> set[str]:
        """Return the info keys that steps have given so far.

        By default these are all the declared keys, for an engine that refuses others when built.
        """
        return set(self.spec.declared)

    def get_state(self, status: Array) -> dict[str, Array]:
        """Return the batch's whole saved state, including the driver's `status` codes."""
        raise ValueError(_NO_STATE)

    def check_state(self, state: Any, status: Array) -> dict[str, Any]:
        """Read and check a saved state, and return its arrays. Change no instance."""
        raise ValueError(_NO_STATE)

    def try_state(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Raise if what `check_state` returned cannot be restored. Change no instance."""

    def set_state(self, state: dict[str, Any], status: Array) -> None:
        """Restore what `check_state` returned."""
        raise ValueError(_NO_STATE)

    def render_mode(self) -> str | None:
        return next(filter(None, self.get_attr("render_mode")), None)

    def render_fps(self) -> float | None:
        with contextlib.suppress(ValueError, AttributeError):  # There may be nobody to ask.
            return (self.get_attr("metadata")[0] or {}).get("render_fps")
        return None

    def render(self, ids: Ids) -> list[Any]:
        if not self.render_mode():
            raise ValueError('render needs make(..., env_kwargs={"render_mode": "rgb_array"}).')
        return self.frames(ids)

    def frames(self, ids: Ids) -> list[Any]:
        """Render these instances, which are known to have a render mode."""
        raise NotImplementedError

    @abc.abstractmethod
    def close(self) -> None: ...
