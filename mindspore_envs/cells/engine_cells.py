"""The cells that `make` returns. Each call is one host operator, whatever the batch size."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from mindspore import Tensor

from mindspore_envs.batch.options import Options
from mindspore_envs.bridge.calls import HostCalls
from mindspore_envs.bridge.function import HostFunction, forget_results
from mindspore_envs.bridge.outline import compiling
from mindspore_envs.bridge.ranks import seed_for_rank
from mindspore_envs.bridge.runtime import (
    outside_graphs,
    refuse_in_graph,
    wait_at_exit,
    wait_for_graphs,
)
from mindspore_envs.bridge.tensors import as_variable, to_numpy, to_tensors
from mindspore_envs.cells.environment import (
    Environment,
    Step,
    StepWithInfo,
    described,
    seed_actions,
    wiring_of,
)
from mindspore_envs.cells.interception import (
    after_reset,
    has_only_step,
    log_beneath,
    read_info_from,
)
from mindspore_envs.cells.spaces.agents import per_agent
from mindspore_envs.cells.spaces.space import Space
from mindspore_envs.cells.step_log import StepLog
from mindspore_envs.cells.wiring import fuses
from mindspore_envs.core.nests import Array, Nest, map_leaves
from mindspore_envs.engines.registry import batch_size_of, open_driver
from mindspore_envs.spaces.agents import STATE
from mindspore_envs.spaces.field import GymSpace


class EngineEnvironment(Environment):
    """An environment whose methods pass their work to a driver and its engine."""

    _has_steps_beneath = True

    def __init__(self, source: Any, options: Options) -> None:
        super().__init__()
        size = batch_size_of(source) or options.size
        options.seed = seed_for_rank(options.seed, size)
        self._driver = driver = open_driver(source, options)
        self._source_name = _name_of(source)
        wait_at_exit()
        spec = driver.spec
        self.batched = driver.batched
        self.num_envs = driver.size
        self.autoreset = driver.autoreset
        self.agents, self.turn_based = spec.team.agents, spec.team.turn_based
        self.observation_space = self._space(spec.observation_space, shared=(STATE,))
        self.action_space = self._space(spec.action_space)
        self.reward_space = per_agent(self._whole(spec.reward.space), len(self.agents))
        self.config = driver.engine.config
        self._calls = HostCalls(driver, driver.preview)
        self._snapshot = HostFunction(driver.snapshot, driver.preview.snapshot)
        seed_actions(self, options.seed)
        wiring = wiring_of(self)
        wiring.driver = driver
        wiring.info_spaces = {key: self._space(space) for key, space in spec.declared.items()}
        if has_only_step(self):
            read_info_from(StepLog(self), self, self.autoreset)

    def __repr__(self) -> str:
        if not hasattr(self, "_source_name"):  # It is being built, or could not be.
            return super().__repr__()
        size = [f"num_envs={self.num_envs}"] if self.batched else []
        return described(self, [self._source_name, *size, f"backend={self._driver.backend!r}"])

    def _space(self, space: GymSpace, shared: tuple[str, ...] = ()) -> Space:
        return per_agent(self._whole(space), sum(self._driver.spec.team.axis), shared)

    def _whole(self, space: GymSpace) -> Space:
        batch_shape = (self.num_envs,) if self.batched else ()
        return Space(space, batch_shape, narrow=self._driver.spec.narrow)

    def reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest:
        return after_reset(self, self._calls.reset(ids, options), ids)

    def step(self, action: Nest, ids: Any = None) -> Step:
        if log_beneath(self) is None:
            return self._calls.step(action, ids)
        results = self._calls.step_with_info(action, ids)
        log_beneath(self).add(results[0], results[2], results[3], ids)
        return results[:3]

    def step_with_info(self, action: Nest, ids: Any = None) -> StepWithInfo:
        return self._calls.step_with_info(action, ids)

    def snapshot(self, ids: Any = None) -> dict[str, Tensor]:
        return self._snapshot(ids)

    def restore(self, snapshot: dict[str, Tensor], rows: Any = None, ids: Any = None) -> Nest:
        return as_variable(self._calls.restore(snapshot, rows, ids))

    @outside_graphs
    def seed(self, seed: Any = None) -> None:
        seed = seed_for_rank(map_leaves(to_numpy, seed), self.num_envs)
        self._driver.seed(seed)
        seed_actions(self, seed)

    @outside_graphs
    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if name in ("reset", "step", "close"):
            raise ValueError(f"call({name!r}) would bypass the bookkeeping. Use env.{name}().")
        return self._per_instance(self._driver.call, name, args, kwargs)

    @outside_graphs
    def get_attr(self, name: str) -> Any:
        return self._per_instance(self._driver.get_attr, name)

    @outside_graphs
    def set_attr(self, name: str, value: Any, ids: Any = None, *, each: bool = False) -> None:
        if each:
            values = to_numpy(value) if isinstance(value, Tensor) else value
            self._driver.set_each(name, values, map_leaves(to_numpy, ids))
        else:
            self._driver.set_attr(name, value, map_leaves(to_numpy, ids))

    @outside_graphs
    def get_state(self) -> dict[str, Array]:
        return self._driver.get_state()

    @outside_graphs
    def set_state(self, state: Any) -> Nest:
        return as_variable(to_tensors(self._driver.set_state(state)))

    @outside_graphs
    def render(self, ids: Any = None) -> Any:
        return self._per_instance(self._driver.render, map_leaves(to_numpy, ids))

    def _per_instance(self, method: Callable[..., list[Any]], *args: Any) -> Any:
        values = method(*args)
        return values if self.batched else values[0]

    def close(self) -> None:
        if compiling():
            refuse_in_graph("close")
        else:
            self._close()

    def _close(self) -> None:
        """Wait for running graphs, and free the instances even if that wait raises."""
        try:
            wait_for_graphs()
        finally:
            self._driver.close()
            forget_results()
            wiring_of(self).release_dependents()


def _name_of(source: Any) -> str:
    if isinstance(source, (list, tuple)):
        return f"[{', '.join(dict.fromkeys(map(_name_of, source)))}]"
    if isinstance(source, functools.partial):
        return _name_of(source.func)
    name = source if isinstance(source, str) else getattr(getattr(source, "spec", None), "id", None)
    if isinstance(name, str):
        return repr(name)
    is_named = inspect.isroutine(source) or inspect.isclass(source)
    return str((source if is_named else type(source)).__name__)


@fuses
class GymEnvironment(EngineEnvironment):
    """An `Environment` of one instance, with no batch axis. `make` builds it without `num_envs`.

    Unless it has `autoreset=True`, you reset it yourself when an episode ends.

    Args:
        source: As for `make`.
        options: The keyword arguments of `make`, other than `num_envs`.

    Raises:
        ValueError: `num_envs` is given, or the source is a batch.

    Example:
        >>> env = GymEnvironment("CartPole-v1", seed=0)
        >>> env.reset().shape
        (4,)
        >>> observation, reward, done = env.step(1)
        >>> float(reward), bool(done)
        (1.0, False)
    """

    def __init__(self, source: Any, **options: Any) -> None:
        if options.get("num_envs") is not None or batch_size_of(source):
            raise ValueError("GymEnvironment holds one instance. For a batch, use make.")
        super().__init__(source, Options(**options))


@fuses
class BatchedEnvironment(EngineEnvironment):
    """An `Environment` of several instances, on any backend. `make` builds it given `num_envs`.

    Every value has a first axis with a row for each instance. Unless it has `autoreset=False`, an
    instance is reset in the step that ends its episode.

    Args:
        source: As for `make`.
        num_envs: The number of instances. It may be left out if the source sets it.
        options: The keyword arguments of `make`.

    Raises:
        ValueError: Neither `num_envs` nor the source gives the number of instances.

    Example:
        >>> env = BatchedEnvironment("CartPole-v1", 3, seed=0)
        >>> env.reset().shape
        (3, 4)
    """

    def __init__(self, source: Any, num_envs: int | None = None, **options: Any) -> None:
        if num_envs is None and not batch_size_of(source):
            raise ValueError("BatchedEnvironment needs num_envs, or a source that sets it.")
        super().__init__(source, Options(num_envs, **options))

    def reset_where(self, mask: Any) -> Nest:
        return after_reset(self, self._calls.reset_where(mask), mask)

    def send(self, action: Nest, ids: Any = None) -> None:
        self._calls.send(action, ids)

    def recv(self) -> StepWithInfo:
        return self._calls.recv()
