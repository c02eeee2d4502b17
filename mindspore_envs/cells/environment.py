"""The base class of every environment."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from mindspore import Tensor, nn

from mindspore_envs.adapters import as_gymnasium
from mindspore_envs.adapters.refusals import refuse_cell
from mindspore_envs.bridge.copying import CopiesDeeply
from mindspore_envs.bridge.patches import for_environment
from mindspore_envs.bridge.runtime import outside_graphs
from mindspore_envs.bridge.tensors import to_numpy
from mindspore_envs.cells.instances.adapter import CellInstance, Methods
from mindspore_envs.cells.interception import Interceptable, count_episodes, has_only_step
from mindspore_envs.cells.spaces.space import Space, of_parts, parts_in
from mindspore_envs.cells.views.arrays import ArrayEnv
from mindspore_envs.cells.views.gymnasium_views import EnvView, VectorView
from mindspore_envs.cells.views.trainers import check_trainable
from mindspore_envs.cells.wiring import Wiring, is_fusing
from mindspore_envs.compiled.config import EnvConfig, refuse_change
from mindspore_envs.core.errors import require
from mindspore_envs.core.nests import Array, Nest, map_leaves
from mindspore_envs.core.seeds import derived_seed, seeds_for
from mindspore_envs.spaces.info import standard_info
from mindspore_envs.spaces.layout import unbounded

Step = tuple[Nest, Tensor, Tensor]
StepWithInfo = tuple[Nest, Tensor, Tensor, dict[str, Nest]]
SPACES = ("observation_space", "action_space")
_Self = TypeVar("_Self", bound="Environment")


class Environment(CopiesDeeply, Interceptable, nn.Cell):
    """The base class of every environment: a Cell whose methods take and return tensors.

    `reset`, `step`, `step_with_info`, `reset_where`, `send`, `recv`, `snapshot` and `restore` give
    the same numbers in a graph and eagerly. The other methods work only outside compiled functions.
    Calling the cell, as in `env(action)`, is the same as `env.step(action)`.

    To write your own, call `super().__init__()`, set `observation_space` and `action_space`, and
    define `reset` and one of `step` and `step_with_info`. The other is derived, and from `step`
    alone every `done` counts as terminated. Set `autoreset = True` if your step starts the next
    episode itself. If the spaces have no batch shape, `make(TheSubclass, num_envs)` gives a batch
    of them.

    The methods are described here as they work in what `make` returns. In a subclass of your own,
    one that you have not defined raises `NotImplementedError`, apart from `close` and the three
    `to_` methods.

    Attributes:
        observation_space: The `Space` of observations. Its batch shape is `(num_envs,)` or `()`.
        action_space: The `Space` of actions.
        reward_space: The `Space` of rewards, which are float32.
        done_space: The `Space` of `done`, which is bool.
        info_space: The `Space` of the dict that `step_with_info` returns.
        batched: Whether there is a batch axis.
        num_envs: The number of instances, which is 1 without a batch axis.
        agents: The names of the agents along the agent axis. It is empty for a single agent.
        turn_based: Whether the agents move in turns. Only the reward then has their axis.
        config: The `EnvConfig` of a compiled environment, which cannot be assigned; else `None`.
        autoreset: Whether the observation that comes with `done` starts the next episode.

    Example:
        >>> class Echo(Environment):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.observation_space = Space(spaces.Box(-1, 1, (2,)))
        ...         self.action_space = Space(spaces.Box(-1, 1, (2,)))
        ...
        ...     def reset(self):
        ...         return ops.zeros(2)
        ...
        ...     def step(self, action):
        ...         return action, action.sum(), action[0] > 0
        >>> env = make(Echo, num_envs=3)
        >>> env.reset().shape
        (3, 2)
        >>> env.step(ops.ones((3, 2)))[1].tolist()
        [2.0, 2.0, 2.0]
    """

    observation_space: Space
    action_space: Space
    autoreset: bool = False
    agents: tuple[Any, ...] = ()
    turn_based: bool = False
    config: Any = None
    # Whether a subclass's own `step` has other steps beneath it, which know how episodes end.
    _has_steps_beneath = False

    def __init__(self) -> None:
        super().__init__(auto_prefix=False)
        for_environment()
        derives_info = has_only_step(self) and not self._has_steps_beneath
        self._wiring = Wiring(derives_info, is_fusing(type(self)))
        if derives_info:
            count_episodes(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "config" and isinstance(self.config, EnvConfig):
            refuse_change(self, name)
        if name in SPACES and not isinstance(value, Space):
            value = Space(value)
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return described(self, [])

    @functools.cached_property
    def batched(self) -> bool:
        return bool(self.observation_space.batch_shape)

    @functools.cached_property
    def num_envs(self) -> int:
        return self.observation_space.batch_shape[0] if self.batched else 1

    @functools.cached_property
    def done_space(self) -> Space:
        return Space(unbounded(bool), (self.num_envs,) if self.batched else ())

    @functools.cached_property
    def reward_space(self) -> Space:
        return Space(unbounded(np.float32), self.done_space.batch_shape)

    @functools.cached_property
    def info_space(self) -> Space:
        count = Space(unbounded(np.int32), self.done_space.batch_shape)
        parts = standard_info(self.observation_space, self.reward_space, self.done_space, count)
        if self._wiring.inner is not None:
            parts |= parts_in(self._wiring.inner.info_space)
        parts |= self._wiring.info_spaces | {"next_observation": self.observation_space}
        return of_parts(parts, self.done_space.batch_shape)

    def construct(self, action: Nest, ids: Any = None) -> Step:
        if ids is None:
            return self.step(action)
        return self.step(action, ids)

    def reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest:
        """Start new episodes, and return their first observations.

        Args:
            ids: The instances to reset, as a list or a vector of integers without repeats. By
                default all are reset.
            options: A dict of Gymnasium's reset options, for this reset only.

        Returns:
            The observation: a tensor, or a nest of them, with the shapes and dtypes of
            `observation_space`. With `ids`, it has a row for each of those, in their order.

        Raises:
            ValueError: `ids` are out of range, repeat, or are given without a batch; or the backend
                takes no `options`.
            EnvFailure: An instance failed.

        Example:
            >>> env = make("CartPole-v1", 4)
            >>> observation = env.reset()
            >>> observation.shape, observation.dtype
            ((4, 4), mindspore.float32)
            >>> env.reset(ids=[2], options={"low": 0.5, "high": 0.5}).tolist()
            [[0.5, 0.5, 0.5, 0.5]]
        """
        raise NotImplementedError("A subclass of Environment must define reset.")

    def step(self, action: Nest, ids: Any = None) -> Step:
        """Take one step in each instance.

        Args:
            action: A tensor, an array or a list with the shape of `action_space`, or a nest of
                those. A Box action outside its bounds reaches the instance unchanged.
            ids: The instances to step; by default, all. The rows of `action` and of the results
                then follow `ids`.

        Returns:
            `(observation, reward, done)`, none of which carries a gradient.

            - `observation` has the shapes and dtypes of `observation_space`. With `autoreset`,
              where `done` is true it is the first of the next episode.
            - `reward` is float32 of the batch shape, followed by any axes of agents or objectives.
            - `done` is bool of the batch shape. It is true where an episode terminated or was
              truncated.

        Raises:
            ValueError: The action has the wrong shape, is NaN, or is outside a discrete space;
                `ids` are invalid; or an instance was never reset, has ended its episode, or is busy
                with a `send`. No instance has moved.
            TypeError: The action has the wrong dtype, such as floats for a discrete space.
            EnvFailure: An instance failed. Call `reset` to go on.

        Example:
            >>> env = make("CartPole-v1", 2, seed=0)
            >>> _ = env.reset()
            >>> observation, reward, done = env.step([0, 1])
            >>> observation.shape, reward.tolist(), done.tolist()
            ((2, 4), [1.0, 1.0], [False, False])
        """
        return step_with_info_of(self, action, ids)[:3]

    def step_with_info(self, action: Nest, ids: Any = None) -> StepWithInfo:
        """Take one step as `step` does, and also say how each episode stands.

        It raises what `step` raises.

        Args:
            action: As for `step`.
            ids: As for `step`.

        Returns:
            `(observation, reward, done, info)`. The first three are those of `step`, and `info` is
            the dict of tensors that `info_space` describes.

            - `terminated` and `truncated` are bool, shaped like `done`, and mean what they do in
              Gymnasium.
            - `next_observation` is what the action led to, before any autoreset.
            - `episode_return` is float32, shaped like `reward`, and `episode_length` is int32,
              shaped like `done`. They are the episode's totals so far, counted beneath all
              wrappers.
            - `episode_over` is bool, and true where those totals are final. It equals `done`,
              unless a wrapper ended the episode early or it was lost to a failure.
            - A team adds the bool `agent_terminated` and `agent_truncated`, with an agent axis, and
              `max_restarts` adds the bool `restarted`. The keys that `make` was given as `info` and
              `optional_info` are there too.

        Example:
            >>> env = make("CartPole-v1", 2, env_kwargs={"max_episode_steps": 1})
            >>> _ = env.reset()
            >>> observation, reward, done, info = env.step_with_info([0, 1])
            >>> info["truncated"].tolist(), info["episode_return"].tolist()
            ([True, True], [1.0, 1.0])
        """
        raise NotImplementedError("A subclass of Environment must define step or step_with_info.")

    def reset_where(self, mask: Any) -> Nest:
        """Reset the instances of a batch whose flag is set, and return the observations of all.

        Unlike `reset` with `ids`, its result has one shape however many instances are reset, which
        suits a graph.

        Args:
            mask: Flags of shape `(num_envs,)`, such as the `done` of a step.

        Returns:
            The observation of every instance, with the shapes and dtypes of `observation_space`.

        Raises:
            ValueError: The mask has another shape, or leaves out an instance that has no
                observation yet.
            NotImplementedError: The environment is not a batch.

        Example:
            >>> env = make("CartPole-v1", 2, seed=0, autoreset=False)
            >>> before = env.reset()
            >>> after = env.reset_where([True, False])
            >>> (after == before).all(axis=1).tolist()
            [False, True]
        """
        raise NotImplementedError("reset_where needs a batch that defines it.")

    def send(self, action: Nest, ids: Any = None) -> None:
        """Start a step in a batch's instances, whose results `recv` collects.

        On workers and on EnvPool it returns at once. The other backends finish the step first.

        Args:
            action: As for `step`.
            ids: The instances to step; by default, all. A row whose id is `num_envs` is skipped, so
                the `info["env_id"]` of `recv` can be passed as it is.

        Raises:
            ValueError: As for `step`, so also if an instance's last result has not been received.
            NotImplementedError: The environment is not a batch.

        Example:
            >>> env = make("CartPole-v1", 4, wait_num=2)
            >>> _ = env.reset()
            >>> env.send([0, 1], ids=[3, 1])
            >>> env.recv()[3]["env_id"].tolist()
            [3, 1]
        """
        raise NotImplementedError("send needs a batch that defines it.")

    def recv(self) -> StepWithInfo:
        """Wait for the first `wait_num` of the steps that `send` started, and return their results.

        If `wait_timeout` passes first, or fewer steps are pending, the remaining rows are padded
        with zeros. At least one row is always real.

        Returns:
            `(observation, reward, done, info)` as from `step_with_info`, with `wait_num` rows.
            `info` has two more keys of shape `(wait_num,)`.

            - `env_id` is int32, and names each row's instance. It is `num_envs` in a padding row.
            - `valid` is bool, and is false in a padding row.

        Raises:
            ValueError: No step is pending.
            EnvFailure: An instance failed.
            NotImplementedError: The environment is not a batch.

        Example:
            >>> env = make("CartPole-v1", 4, wait_num=2)
            >>> _ = env.reset()
            >>> env.send([1], ids=[2])
            >>> observation, reward, done, info = env.recv()
            >>> info["env_id"].tolist(), info["valid"].tolist()
            ([2, 4], [True, False])
        """
        raise NotImplementedError("recv needs a batch that defines it.")

    def snapshot(self, ids: Any = None) -> dict[str, Tensor]:
        """Copy a compiled environment's instances into tensors, for `restore` to branch from.

        The random generators are left out, so that a planner cannot see the real future.

        Args:
            ids: The instances to copy; by default, all.

        Returns:
            A dict of tensors with a row for each instance. A field of the state is under
            `"state.<name>"`, in its own shape and dtype, and `"steps"` and `"total"` are the
            episode's length and return. [Planning](../planning.md) lists the other keys.

        Raises:
            ValueError: The backend is not `"compiled"`, or an instance has not been reset.

        Example:
            >>> env = make(envs.CartPole(jit=False), 3)
            >>> _ = env.reset()
            >>> angle = env.snapshot()["state.angle"]
            >>> angle.shape, angle.dtype
            ((3,), mindspore.float64)
        """
        raise NotImplementedError(f"{type(self).__name__} does not define snapshot.")

    def restore(self, snapshot: dict[str, Tensor], rows: Any = None, ids: Any = None) -> Nest:
        """Make instance `i` a copy of row `rows[i]` of a snapshot, and return the observations.

        Each instance keeps its own random generator. With `autoreset=False`, a restored instance
        may be stepped after its episode has ended: it stays as it is, and pays nothing.

        Args:
            snapshot: What `snapshot` gave, with any number of rows, from environments of the same
                class and config.
            rows: A row for each instance, or one number for all. By default, the rows in order.
            ids: The instances to restore; by default, all. `rows` and the result then follow them.

        Returns:
            The observation of each restored instance, as from `reset`.

        Raises:
            ValueError: The backend is not `"compiled"`, the snapshot is from another environment, a
                row is out of range, or an episode in it is over and this environment resets itself.
                Nothing has changed.

        Example:
            >>> env, branches = make(envs.CartPole(jit=False), 2), make(envs.CartPole(jit=False), 5)
            >>> observation = env.reset()
            >>> copies = branches.restore(env.snapshot(), rows=1)
            >>> copies.shape, bool((copies == observation[1]).all())
            ((5, 4), True)
        """
        raise NotImplementedError(f"{type(self).__name__} does not define restore.")

    def seed(self, seed: Any = None) -> None:
        """Seed each instance's next explicit `reset`, and `action_space.sample`.

        Args:
            seed: Instance `i` gets `seed + i`, or `seed[i]` from a list. With `None`, the instances
                get fresh seeds.

        Raises:
            ValueError: A seed is negative, or a list has not one for each instance.

        Example:
            >>> env = make("CartPole-v1", 2)
            >>> env.seed([7, 7])
            >>> first, second = env.reset().tolist()
            >>> first == second
            True
        """
        raise NotImplementedError(f"{type(self).__name__} does not define seed.")

    def render(self, ids: Any = None) -> Any:
        """Draw the instances.

        A Python instance must be built with `env_kwargs={"render_mode": "rgb_array"}`, or another
        mode that it has.

        Args:
            ids: The instances of a batch to draw; by default, all.

        Returns:
            The instance's frame, or for a batch a list of frames. In the mode `"rgb_array"`, a
            frame is a uint8 NumPy array of shape `(height, width, 3)`.

        Raises:
            ValueError: The instances have no render mode, or a compiled environment has no
                `render`.

        Example:
            >>> env = make(envs.CartPole(jit=False), 4)
            >>> _ = env.reset()
            >>> (frame,) = env.render(ids=[0])
            >>> frame.ndim, frame.dtype
            (3, dtype('uint8'))
        """
        frames = self.call("render")
        return frames if ids is None else [frames[row] for row in to_numpy(ids)]

    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """Call a method of each Python instance, or of one of its wrappers.

        Args:
            name: The method's name.
            args: Its positional arguments.
            kwargs: Its keyword arguments.

        Returns:
            What the method returned, or for a batch a list with an item for each instance.

        Raises:
            ValueError: The name is `reset`, `step` or `close`, or the backend has no Python
                instances.
            AttributeError: An instance has no such method.

        Example:
            >>> make("Taxi-v4", 2).call("encode", 0, 0, 1, 2)
            [6, 6]
        """
        raise NotImplementedError(f"{type(self).__name__} has no instances to call {name} on.")

    def get_attr(self, name: str) -> Any:
        """Read an attribute of each instance, or of one of its wrappers.

        Args:
            name: The attribute's name. In a compiled environment, the attributes are the
                `persistent` fields of its state, and a MuJoCo task's `per_instance` values.

        Returns:
            The value, or for a batch a list with an item for each instance.

        Raises:
            AttributeError: A Python instance has no such attribute.
            ValueError: The backend cannot reach such an attribute.

        Example:
            >>> make("CartPole-v1", 2).get_attr("gravity")
            [9.8, 9.8]
        """
        raise NotImplementedError(f"{type(self).__name__} has no instances to read {name} from.")

    def set_attr(self, name: str, value: Any, ids: Any = None, *, each: bool = False) -> None:
        """Set an attribute that the instances already have.

        Args:
            name: As for `get_attr`.
            value: The value for every instance. A list is one value too, unless `each` is true.
            ids: The instances to change; by default, all.
            each: Whether `value` has an item for each of those instances.

        Raises:
            AttributeError: A Python instance has no such attribute.
            ValueError: The backend cannot reach such an attribute, or with `each`, the number of
                values is wrong.

        Example:
            >>> env = make("CartPole-v1", 3)
            >>> env.set_attr("gravity", [1.6, 3.7], ids=[0, 2], each=True)
            >>> env.get_attr("gravity")
            [1.6, 9.8, 3.7]
        """
        raise NotImplementedError(f"{type(self).__name__} has no instances to set {name} on.")

    def get_state(self) -> dict[str, Array]:
        """Save all that a compiled or `resumable` environment holds, random streams included.

        Wrapper cells add what they remember, apart from their Parameters, which go into a
        checkpoint.

        Returns:
            A dict of NumPy arrays, to store with `numpy.savez(path, **state)`. The fields of a
            compiled environment are under `"state.<name>"`, with a row for each instance.
            [Resuming](../resuming.md#formats) lists the keys.

        Raises:
            ValueError: The environment is neither compiled nor `resumable`, a `send` is pending, or
                the last call failed.

        Example:
            >>> env = make("CartPole-v1", 2, resumable=True)
            >>> _ = env.reset()
            >>> np.savez("env.npz", **env.get_state())
        """
        raise NotImplementedError(f"{type(self).__name__} does not define get_state.")

    def set_state(self, state: Any) -> Nest:
        """Restore what `get_state` saved, so that the episodes go on exactly as they would have.

        Args:
            state: The dict that `get_state` gave, or the path of its `.npz` file.

        Returns:
            The observation of every instance, as from `reset`.

        Raises:
            ValueError: The state is damaged, or comes from another environment, config or batch
                size. Nothing has changed.
            EnvFailure: A Python instance's episode came out differently when it was played again.
                Nothing has changed.

        Example:
            >>> env, resumed = (make("CartPole-v1", 2, resumable=True) for _ in range(2))
            >>> observation = env.reset()
            >>> resumed.set_state(env.get_state()).tolist() == observation.tolist()
            True
        """
        raise NotImplementedError(f"{type(self).__name__} does not define set_state.")

    @outside_graphs
    def to_gymnasium(self) -> Any:
        """Show this environment through Gymnasium's interface, on NumPy arrays.

        Several agents' or objectives' rewards are summed, and kept apart in `info["rewards"]`. A
        batch that resets itself has Gymnasium's same-step mode, with `info["final_obs"]`.

        Returns:
            A `gymnasium.Env`, or for a batch a `gymnasium.vector.VectorEnv`. Closing it closes this
            environment.

        Example:
            >>> vector = make("CartPole-v1", 2).to_gymnasium()
            >>> observation, info = vector.reset(seed=0)
            >>> observation, reward, terminated, truncated, info = vector.step(np.array([0, 1]))
            >>> reward
            array([1., 1.])
        """
        return (VectorView if self.batched else EnvView)(_on_arrays(self))

    @outside_graphs
    def to_sb3(self) -> Any:
        """Show this batch as a vector environment of Stable-Baselines3.

        Returns:
            A `VecEnv`, whose `close` closes this environment. Its observations have their space's
            dtypes, and its rewards are float32 of shape `(num_envs,)`. Where an episode ends, the
            info has `"terminal_observation"`, and `"episode"` with the raw return and length.

        Raises:
            ImportError: Stable-Baselines3 is not installed.
            ValueError: This is not a batch of one agent that resets itself and knows its final
                observations.

        Example:
            >>> from stable_baselines3 import PPO
            >>> vec_env = make("CartPole-v1", 2, seed=0).to_sb3()
            >>> PPO("MlpPolicy", vec_env, n_steps=32, n_epochs=1).learn(64).num_timesteps
            64
        """
        check_trainable(self, "to_sb3", has_final_observations(self))
        require("stable_baselines3", "sb3")
        from mindspore_envs.cells.views.sb3 import SB3View

        return SB3View(_on_arrays(self))

    @outside_graphs
    def to_xuance(self) -> Any:
        """Show this batch as a vector environment of XuanCe, for one agent or for a team.

        Returns:
            A XuanCe `VecEnv`, whose `close` closes this environment. Where an episode ends, its
            step returns the final observation, and the info has the next episode's first as
            `"reset_obs"`. A team's results are lists of dicts by agent.

        Raises:
            ImportError: XuanCe is not installed.
            ValueError: This is not a batch that resets itself, whose agents move together and each
                observe an array or a Dict of arrays.

        Example:
            >>> vec_env = make("CartPole-v1", 2, seed=0).to_xuance()
            >>> observation, infos = vec_env.reset()
            >>> observation.shape, len(infos)
            ((2, 4), 2)
        """
        check_trainable(self, "to_xuance", has_final_observations(self))
        require("xuance", "xuance")
        from mindspore_envs.cells.views.xuance import view_of

        return view_of(_on_arrays(self))

    def close(self) -> None:
        """Free the instances and the workers. Any later use raises a `ValueError`.

        Closing twice is harmless, and a `with` block closes the environment as it ends.

        Example:
            >>> env = make("CartPole-v1", 2)
            >>> env.close()
            >>> env.reset()
            Traceback (most recent call last):
            ValueError: ...closed...
        """

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@as_gymnasium.register
def _as_instance(env: Environment) -> CellInstance:
    """Adapt a user's `Environment` to Gymnasium's interface, for a Python backend to step."""
    kind, innermost = type(env), env
    while wiring_of(innermost).inner is not None:
        innermost = innermost._wiring.inner
    if innermost._wiring.fuses:
        refuse_cell(env)
    if hasattr(env, "observation_space") and env.batched:
        raise TypeError(
            f"This {kind.__name__} is a batch already, since its observation_space has the batch "
            f"shape {env.observation_space.batch_shape}. Use it as it is, without make, or give "
            "its spaces no batch shape."
        )
    if env._has_steps_beneath:
        return CellInstance(env, Methods(_own_reset, _own_step_with_info))
    # The batch counts episodes, so the class's methods stand in for those that would count here.
    return CellInstance(
        env, Methods(kind.reset, kind.step if has_only_step(env) else kind.step_with_info)
    )


def _own_reset(env: Environment, options: dict[str, Any] | None = None) -> Nest:
    return reset_of(env, None, options)


def _own_step_with_info(env: Environment, action: Nest) -> StepWithInfo:
    return env.step_with_info(action)


def wiring_of(env: Environment) -> Wiring:
    try:
        return env._wiring
    except AttributeError:
        name = type(env).__name__
        raise TypeError(f"{name}.__init__ must begin by calling super().__init__().") from None


def described(env: Environment, first: list[str], spaces: Sequence[str] = SPACES) -> str:
    """Return the text for `repr`, which MindSpore may ask for before the spaces are set."""
    shown = [f"{name}={getattr(env, name)!r}" for name in spaces if hasattr(env, name)]
    return f"{type(env).__name__}({', '.join(first + shown)})"


def has_final_observations(env: Environment) -> bool:
    """Whether `next_observation` differs from `observation` when an episode ends."""
    wiring = env._wiring
    if wiring.inner is None or not wiring.inner.autoreset:
        return env.autoreset and not wiring.derives_info
    return has_final_observations(wiring.inner)


def _on_arrays(env: Environment) -> ArrayEnv:
    wirings = [env._wiring]
    while wirings[-1].inner is not None:
        wirings.append(wiring_of(wirings[-1].inner))
    return ArrayEnv(env, wirings)


def seed_actions(env: Environment, seed: Any) -> None:
    if seed is not None:
        env._wiring.first_seed = first = seeds_for(map_leaves(to_numpy, seed), env.num_envs)[0]
        env.action_space.seed(derived_seed(first, 0))


# A user's environment need not take the arguments that it has no use for, so these pass on
# only those that were given.


def reset_of(env: Environment, ids: Any, options: dict[str, Any] | None) -> Nest:
    if options is not None:
        return env.reset(ids, options)
    return env.reset() if ids is None else env.reset(ids)


def step_with_info_of(env: Environment, action: Nest, ids: Any) -> StepWithInfo:
    if ids is None:
        return env.step_with_info(action)
    return env.step_with_info(action, ids)
