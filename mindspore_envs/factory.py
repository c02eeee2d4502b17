"""The way in: pick an engine, and put a cell on it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mindspore_envs.cells.engine_cells import BatchedEnvironment, GymEnvironment
from mindspore_envs.engines.registry import batch_size_of


def make(
    source: Any,
    num_envs: int | None = None,
    *,
    backend: str | None = None,
    seed: int | Sequence[int] | None = None,
    wrappers: Sequence[Callable[..., Any]] = (),
    env_kwargs: Mapping[str, Any] | None = None,
    info: Mapping[str, Any] | None = None,
    optional_info: Mapping[str, Any] | None = None,
    autoreset: bool | None = None,
    narrow: bool = True,
    num_workers: int | None = None,
    wait_num: int | None = None,
    wait_timeout: float | None = None,
    step_timeout: float | None = None,
    max_restarts: int = 0,
    resumable: bool = False,
    reward_shape: int | Sequence[int] | None = None,
) -> GymEnvironment | BatchedEnvironment:
    """Build an environment cell. Nothing is reset or stepped.

    An option that the backend cannot honour is an error.

    Args:
        source: A Gymnasium id (`"module:Id"` too), a class or another factory (or
            `"module:factory"`), a list of factories, or one instance. A factory may give any
            simulator that has an adapter, or an `Environment` of your own with no batch axis.
            Also a `gymnasium.vector.VectorEnv`, an EnvPool pool, a `CompiledEnv`, or a batch of
            PyTorch tensors such as Isaac Lab's.
        num_envs: The batch size. `None` gives one instance with no batch axis. A list or a pool
            sets it.
        backend: `"serial"` (the default), `"process"`, `"ray"`, `"envpool"` or `"compiled"`.
        seed: Instance `i` gets `seed + i`, or `seed[i]`, at its first reset. Also seeds
            `action_space.sample`. Among several ranks, `i` counts over all their instances.
        wrappers: Callables from `gymnasium.Env` to `gymnasium.Env`, the first innermost.
        env_kwargs: Keyword arguments for the id's class, or for the factory.
        info: The instances' own info keys to pass on, each with its Gymnasium space or with
            `int`, `float` or `bool`. They are zero in a step that lacks them. One that no step has
            given by the end of the first episode is an error.
        optional_info: The same, for keys that a whole episode may lack.
        autoreset: Start the next episode in the step that ends one. On by default for a batch.
        narrow: Present float64 as float32, and int64 as int32 where the bounds fit.
        num_workers: Processes, actors or threads. By default one for each usable core, and never
            more than instances.
        wait_num: The number of rows that `recv` returns; `num_envs` by default.
        wait_timeout: Seconds after which `recv` returns the rows that are ready.
        step_timeout: Seconds that a worker may take to step or reset its instances.
        max_restarts: How many failures in all only lose episodes, instead of raising: those of a
            worker, or a compiled instance's unstable simulation or reward that is not finite.
        resumable: Give Python instances `get_state` and `set_state`, by keeping what it takes to
            play each one's present episode again. A compiled environment always has them.
        reward_shape: The shape of one instance's reward after its wrappers, where no
            `reward_space` gives it. For Python instances and a `VectorEnv`.
    """
    is_batch = num_envs is not None or batch_size_of(source)
    return (BatchedEnvironment if is_batch else GymEnvironment)(
        source,
        num_envs=num_envs,
        backend=backend,
        seed=seed,
        wrappers=wrappers,
        env_kwargs=env_kwargs,
        info=info,
        optional_info=optional_info,
        autoreset=autoreset,
        narrow=narrow,
        num_workers=num_workers,
        wait_num=wait_num,
        wait_timeout=wait_timeout,
        step_timeout=step_timeout,
        max_restarts=max_restarts,
        resumable=resumable,
        reward_shape=reward_shape,
    )
