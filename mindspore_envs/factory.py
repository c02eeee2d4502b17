"""`make`, which chooses an engine for a source and puts an environment cell on it."""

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
    """Build an environment cell from a Gymnasium id, a class or another simulator.

    Nothing is reset or stepped yet. An option that the backend cannot honour is an error.

    Args:
        source: A Gymnasium id (`"module:Id"` too), a class or another factory (or
            `"module:factory"`), a list of factories, or one instance. A factory may give any
            simulator that has an adapter, or an `Environment` of your own with no batch axis. The
            source may also be a `gymnasium.vector.VectorEnv`, an EnvPool pool, a `CompiledEnv`, or
            a batch of PyTorch tensors such as Isaac Lab's.
        num_envs: The number of instances in the batch. `None` gives one instance with no batch
            axis. A list, or a source that is a batch already, sets it.
        backend: Where the instances run: `"serial"`, `"process"`, `"ray"`, `"envpool"` or
            `"compiled"`. The default is `"serial"`, unless the source brings its own.
        seed: Instance `i` gets `seed + i`, or `seed[i]`, at its first reset. It also seeds
            `action_space.sample`. Among several ranks, `i` counts over all their instances.
        wrappers: Callables from `gymnasium.Env` to `gymnasium.Env`, which wrap each instance. The
            first is the innermost.
        env_kwargs: Keyword arguments for the id's class, or for the factory.
        info: The keys of the instances' own info to pass on, each with its Gymnasium space or with
            `int`, `float` or `bool`. A key is zero in a step that lacks it. One that no step has
            given by the end of the first episode is an error.
        optional_info: The same, for keys that a whole episode may lack.
        autoreset: Whether the step that ends an episode also starts the next. By default it does in
            a batch, and does not for one instance.
        narrow: Whether to present float64 as float32, and int64 as int32 where the bounds fit.
        num_workers: The number of processes, Ray actors or threads. By default there is one for
            each usable core, and there are never more than instances.
        wait_num: The number of rows that `recv` returns; `num_envs` by default.
        wait_timeout: The seconds after which `recv` returns the rows that are ready.
        step_timeout: The seconds that a worker may take to step or reset its instances.
        max_restarts: How many failures in all only lose episodes, instead of raising. It covers a
            worker's failures, and a compiled instance's unstable simulation or reward that is not
            finite.
        resumable: Whether Python instances get `get_state` and `set_state`, by keeping what it
            takes to play each one's present episode again. A compiled environment always has them.
        reward_shape: The shape of one instance's reward after its wrappers, where no `reward_space`
            gives it. It applies to Python instances and to a `VectorEnv`.

    Returns:
        A `BatchedEnvironment`, or for one instance a `GymEnvironment`. `Environment` describes
        their methods.

    Raises:
        ValueError: The id is unknown, an argument is out of range, or the backend cannot honour it.
        TypeError: An argument has the wrong type, a space has no fixed shape, or a compiled
            environment's code does not compile.
        EnvFailure: An instance raised an exception while it was built.
        ImportError: The backend needs an extra that is not installed.

    Example:
        >>> env = make("CartPole-v1", num_envs=4, seed=0)
        >>> env.reset().shape
        (4, 4)
        >>> observation, reward, done = env.step(env.action_space.sample())
        >>> reward.tolist()
        [1.0, 1.0, 1.0, 1.0]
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
