"""What runs in a worker process or an actor: the serial engine on a slice of the batch."""

import traceback
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np

from mindspore_envs.batch.engine import EVERY_ROW, Ids
from mindspore_envs.batch.rollouts import RolloutPlan, RolloutRunner
from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table
from mindspore_envs.batch.trajectory_buffer import TrajectoryBuffer
from mindspore_envs.core import system
from mindspore_envs.core.errors import EnvFailure, failure_from
from mindspore_envs.core.seeds import derived_seed
from mindspore_envs.engines.python.instances import Instances
from mindspore_envs.engines.python.serial import SerialEngine

_CALLERS_ERRORS = (ValueError, TypeError, ImportError, AttributeError)
_TRACEBACK = "worker_traceback"
# The packed value that `set_attr` gave each attribute of each instance.
Settings = dict[tuple[str, int], bytes]
# The packed policies that a worker holds, by number.
RolloutPlans = dict[int, bytes]


class _WorkerInstances:
    """A worker's instances as a `Steppable`, which restarts lost ones during a rollout."""

    def __init__(
        self, engine: SerialEngine, restart: Callable[[Ids, dict[int, int]], None]
    ) -> None:
        self.spec, self.table, self._engine = engine.spec, engine.table, engine
        self._restart = restart
        self.restart_next({})

    def restart_next(self, seeds: dict[int, int]) -> None:
        """Arrange for the instances that have `seeds` to be reset in place of their next step."""
        self._seeds = seeds
        self.moving: Any = np.setdiff1d(self._engine.every_id, list(seeds)) if seeds else EVERY_ROW

    def step(self, ids: Ids) -> None:
        if not self._seeds:
            self._engine.step(ids)
            return
        if len(self.moving):
            self._engine.step(self.moving)
        lost = np.array(list(self._seeds))
        self._restart(lost, self._seeds)
        self.table.done[lost] = True
        self.restart_next({})

    step_without_info = step


class Worker:
    """Runs a serial engine for a pool, which posts commands by the names of these methods."""

    engine: SerialEngine

    def __init__(self, first_id: int, cursor: Any = None) -> None:
        system.is_worker = True
        self.first_id = first_id
        self.is_ready = self.is_closed = False
        self.runs: dict[int, RolloutRunner] = {}
        self._cursor = cursor

    def execute(self, name: str, packed_arguments: bytes) -> Any:
        """Run a command. Any error is raised as a class that the pool can unpickle."""
        try:
            return getattr(self, name)(*cloudpickle.loads(packed_arguments))
        except EnvFailure:
            raise
        except _CALLERS_ERRORS as error:
            kind = next(kind for kind in _CALLERS_ERRORS if isinstance(error, kind))
            plain = kind(str(error))
            vars(plain)[_TRACEBACK] = "".join(traceback.format_exception(error))
            raise plain from None
        except Exception as error:
            raise failure_from(error, self.first_id, name) from error

    def build(self, packed_sources: bytes) -> Spec:
        factories, options = cloudpickle.loads(packed_sources)
        instances = Instances(factories, options, self.first_id, self._cursor)
        self.engine = SerialEngine(instances, options)
        return self.engine.spec

    def join(self, spec: Spec) -> None:
        """Check this worker's spec against the batch's, and open its part of the table."""
        spec.check_same(self.engine.spec, self.first_id)
        # Equal spaces may declare their keys in different orders, and columns follow the batch's.
        self.engine.spec = spec
        self.engine.use_table(self.open_table(spec))
        self._instances = _WorkerInstances(self.engine, self.restart)
        self.is_ready = True

    def open_table(self, spec: Spec) -> Table:
        return Table(spec, self.engine.size)

    def rebuild(
        self, packed_sources: bytes, spec: Spec, settings: Settings, plans: RolloutPlans
    ) -> None:
        self.build(packed_sources)
        self.join(spec)
        self.is_ready = False
        self.apply(settings)
        self.load(plans)
        self.is_ready = True

    def reset(self, ids: Ids, seeds: dict[int, int], options: dict[str, Any] | None = None) -> None:
        if 0 in seeds:
            np.random.seed(derived_seed(seeds[0], 1))  # noqa: NPY002
        self.engine.seeds = seeds
        self.engine.reset(ids, options)

    # A reset in place of a step, for instances whose episodes were lost with an earlier worker.
    restart = reset

    def load(self, plans: RolloutPlans) -> None:
        """Load these policies, and drop any others."""
        self.runs = {
            number: self.runs.get(number) or self._bound(cloudpickle.loads(packed))
            for number, packed in plans.items()
        }

    def _bound(self, plan: RolloutPlan) -> RolloutRunner:
        buffer = self.open_buffer(plan.form())
        return plan.bind(self._instances, buffer, self.first_id, 1, self.heartbeat)

    def open_buffer(self, form: TrajectoryBuffer) -> TrajectoryBuffer:
        return form.allocate(self.engine.size)

    def heartbeat(self) -> bool:
        return True

    def roll_out(self, ids: None, seeds: dict[int, int], number: int, request: Any) -> None:
        """Run the policy `number`. The instances with `seeds` were lost with an earlier worker."""
        self._instances.restart_next(seeds)
        self.runs[number].roll_out(request)

    def apply(self, settings: Settings) -> None:
        for (name, row), packed_value in settings.items():
            self.engine.set_attr(name, cloudpickle.loads(packed_value), np.array([row]))

    def ask(self, method: str, *arguments: Any) -> Any:
        return getattr(self.engine, method)(*arguments)

    def close(self) -> None:
        self.is_closed = True
        if hasattr(self, "engine"):
            self.engine.close()


class WorkerTraceback(Exception):
    """Stands as the cause of an error that a worker raised, since tracebacks do not pickle."""


def restore_traceback(error: Exception) -> None:
    if text := vars(error).pop(_TRACEBACK, None):
        error.__cause__ = WorkerTraceback(f"\n{text}")


def pack(value: Any, what: str) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise TypeError(
            f"{what} must pass between processes, and cannot be pickled: {error}. Keep locks, "
            "files and connections inside the instance, opened by its factory."
        ) from error
