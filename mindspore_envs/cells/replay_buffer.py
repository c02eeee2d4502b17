"""A replay buffer whose methods are graph operators."""

import numbers
from collections.abc import Mapping
from typing import Any

from mindspore import Tensor, nn

from mindspore_envs.bridge.copying import CopiesDeeply
from mindspore_envs.bridge.function import HostFunction
from mindspore_envs.bridge.outline import compiling
from mindspore_envs.bridge.patches import for_large_object
from mindspore_envs.bridge.runtime import outside_graphs, wait_for_graphs
from mindspore_envs.bridge.tensors import as_variable, for_reading
from mindspore_envs.cells.environment import Environment, wiring_of
from mindspore_envs.cells.spaces.agents import instance_space
from mindspore_envs.cells.spaces.space import Space, is_narrow, leaves_of, parts_in
from mindspore_envs.cells.wrappers.chain import Chain, normalizers_of, overrides
from mindspore_envs.cells.wrappers.rescale_action import RescaleAction
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.nests import Array, Nest
from mindspore_envs.replay.buffer import Buffer
from mindspore_envs.replay.episodes import EpisodeIntake, parts_of_episode
from mindspore_envs.replay.intake import Intake
from mindspore_envs.spaces.field import GymSpace
from mindspore_envs.spaces.layout import Layout
from mindspore_envs.transforms.frames import StackFrames
from mindspore_envs.transforms.raw import RawValues

_CLOSED = "This buffer is closed. Build a new one."


class ReplayBuffer(CopiesDeeply, nn.Cell):
    """A Cell that stores trajectories, and samples transitions or sequences from them.

    All its methods but `get_state`, `set_state` and `close` work in a graph as well as eagerly.

    Args:
        env: The environment that the trajectories come from, with all its wrapper cells. Behind
            normalisers, raw values are stored, and `sample` applies the statistics of the moment.
        capacity: The number of transitions over all instances, rounded down to whole steps of the
            batch. When it is full, the oldest make room.
        n_step: The most steps of one episode that a sampled `reward` sums, over any number of calls
            of `add`. The rewards after an infinite one are left out.
        gamma: The discount of that sum.
        prioritized: Whether to draw in proportion to `abs(error) ** alpha`. That needs the
            `compiled` extra.
        alpha: The exponent of the priorities, from 0, which draws evenly, to 1.
        seed: The seed of the draws.
        extras: The keys of `trajectory["extras"]` to keep, each with the space of one instance's
            value. Samples then have `extras` too.

    Raises:
        TypeError: `env` is not an `Environment`.
        ValueError: `capacity` is below `num_envs` or cannot fit in memory, `gamma` or `alpha` is
            outside [0, 1], or a wrapper cell changes what a normaliser gives.

    Example:
        >>> env = make("CartPole-v1", 2, seed=0)
        >>> buffer = ReplayBuffer(env, capacity=1000, n_step=3)
        >>> rollout = Rollout(env, lambda seen: env.action_space.sample(), 4)
        >>> buffer.add(rollout(env.reset())[1])
        >>> buffer.sample(32)["observation"].shape
        (32, 4)
    """

    def __init__(
        self,
        env: Environment,
        capacity: int,
        n_step: int = 1,
        gamma: float = 0.99,
        prioritized: bool = False,
        alpha: float = 0.6,
        seed: int | None = None,
        extras: Mapping[str, Space | GymSpace] | None = None,
    ) -> None:
        super().__init__(auto_prefix=False)
        for_large_object()
        for name, value in [("gamma", gamma), ("alpha", alpha)]:
            if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
                raise ValueError(f"{name} must be a number from 0 to 1, got {value!r}.")
        normalizers = _normalizers_for(env)
        buffer = Buffer(
            _episode_intake_for(env, _intake_for(env, normalizers, extras)),
            normalizers.pipeline,
            whole_number("capacity", capacity),
            whole_number("n_step", n_step),
            float(gamma),
            float(alpha) if prioritized else None,
            None if seed is None else whole_number("seed", seed, least=0),
        )
        self._buffer: Buffer | None = buffer
        self._add = HostFunction(buffer.add, buffer.preview_add)
        self._add_step = HostFunction(buffer.add_step, buffer.preview_add_step)
        self._unnormalized = HostFunction(buffer.unnormalized, buffer.preview_unnormalized)
        self._sample = normalizers.function(buffer.sample, buffer.preview_sample, learns=False)
        self._sequences = normalizers.function(
            buffer.sample_sequences, buffer.preview_sequences, learns=False
        )
        self._add_episode = HostFunction(buffer.add_episode, buffer.preview_add_episode)
        self._update = HostFunction(buffer.update_priorities, buffer.preview_update)
        self._size = HostFunction(buffer.size, buffer.size)

    def add(self, trajectory: dict[str, Nest]) -> None:
        """Store every step of a trajectory.

        Args:
            trajectory: A `Rollout`'s trajectory, or a time-major dict with the same keys. Its info
                must have `terminated` and `next_observation`, and also `restarted`,
                `agent_terminated` and `agent_truncated` where the environment has them. A Rollout
                keeps them all by default.

        Raises:
            TypeError: It is not a dict with the keys of a trajectory.
            ValueError: The info lacks a key, or a shape is wrong. Behind normalisers, also
                if a value was changed after it was normalised: change what `unnormalized` gives
                instead.

        Example:
            >>> env = make("CartPole-v1", 2, seed=0)
            >>> buffer = ReplayBuffer(env, 100)
            >>> rollout = Rollout(env, lambda seen: env.action_space.sample(), 4)
            >>> buffer.add(rollout(env.reset())[1])
            >>> int(buffer.size())
            8
        """
        if compiling():
            self._add(trajectory)
        else:  # The operator would read every tensor, and most of the info is not stored.
            wait_for_graphs()
            self._opened().add(trajectory, for_reading)

    def add_step(
        self,
        observation: Nest,
        action: Nest,
        reward: Any,
        done: Any,
        info: dict[str, Nest],
        extras: dict[str, Nest] | None = None,
    ) -> None:
        """Store one step of a loop that you write yourself. No value has an axis of time.

        Args:
            observation: What the policy saw before the step.
            action: What it chose.
            reward: What `step_with_info` gave for that action.
            done: From the same call.
            info: From the same call. It holds the next observation, and how an episode ended.
            extras: A value for each key that the buffer's `extras` declares.

        Raises:
            ValueError: A value has the wrong shape. Behind normalisers, also if the values are not
                those of the environment's latest step, whose raw values the buffer stores.

        Example:
            >>> env = make("CartPole-v1", 2)
            >>> buffer = ReplayBuffer(env, 100)
            >>> observation, action = env.reset(), env.action_space.sample()
            >>> following, reward, done, info = env.step_with_info(action)
            >>> buffer.add_step(observation, action, reward, done, info)
            >>> int(buffer.size())
            2
        """
        if compiling():
            self._add_step(observation, action, reward, done, info, extras)
        else:
            wait_for_graphs()
            step = observation, action, reward, done, info, extras
            self._opened().add_step(*step, read=for_reading)

    def unnormalized(self, trajectory: dict[str, Nest]) -> dict[str, Nest]:
        """Undo the normalisers in a trajectory, so that you can change it before `add`.

        Use it to add a bonus or to relabel a goal, in the environment's own units.

        Args:
            trajectory: A `Rollout`'s trajectory, unchanged.

        Returns:
            A copy with the same keys and shapes, whose rewards and observations are those that came
            to the normalisers. Its `raw` is an empty dict, which tells `add` that nothing in it is
            normalised.

        Raises:
            ValueError: The trajectory is from another environment's normalisers, or was changed.

        Example:
            >>> env = RewardNormEnv(make("CartPole-v1", 2, seed=0))
            >>> buffer = ReplayBuffer(env, 100)
            >>> rollout = Rollout(env, lambda seen: env.action_space.sample(), 4)
            >>> steps = buffer.unnormalized(rollout(env.reset())[1])
            >>> steps["reward"][-1].tolist()
            [1.0, 1.0]
            >>> buffer.add(steps | {"reward": steps["reward"] + 0.5})
        """
        return as_variable(self._unnormalized(trajectory))

    def add_episode(self, episode: Any) -> None:
        """Store one instance's whole episode, such as a demonstration or one of Minari's.

        Give the values from beneath the library's wrapper cells, and outside any of your own that
        change them. A Box's bounds are not checked, and keys that the observation space lacks are
        left out.

        Args:
            episode: It has `observations`, which are one more than the steps, `actions`, `rewards`,
                `terminations`, `truncations` and any declared `extras`, as keys or as attributes.
                Each is an array by step, a dict or tuple of such arrays, or a list of the steps'
                values.

        Raises:
            ValueError: The lengths disagree, a discrete value lies outside its space, an action or
                a reward is NaN, or the episode exceeds the capacity. Nothing is stored.

        Example:
            >>> buffer = ReplayBuffer(make("CartPole-v1", 2), 100)
            >>> steps = {"observations": np.zeros((3, 4)), "actions": [0, 1], "rewards": [1, 1]}
            >>> endings = {"terminations": [False, True], "truncations": [False, False]}
            >>> buffer.add_episode(steps | endings)
            >>> int(buffer.size())
            2
        """
        if compiling():
            self._add_episode(episode)
        else:
            self._add_episode(parts_of_episode(episode))

    def sample(self, batch_size: int, beta: Any = 0.4) -> dict[str, Nest]:
        """Draw transitions, with replacement.

        The target of a value is `reward + discount * value(next_observation)`.

        Args:
            batch_size: How many to draw, as a Python integer.
            beta: How far `weight` undoes the priorities, from 0 to 1. Pass one that changes as a
                tensor, or a graph compiles anew.

        Returns:
            A dict of tensors, each with a first axis of `batch_size`.

            - `observation` and `action` are the first step's, in one instance's shapes and dtypes.
              So are `extras`, if the buffer keeps any.
            - `reward` is float32: the discounted sum of `n_step` rewards, or of fewer if the
              episode or the stored steps end first.
            - `next_observation` is the observation after those steps, which may be a final one.
            - `discount` is float32: `gamma` to the power of their number, or 0 after termination.
              With several agents it has their axis.
            - `index` is int64, and names the transition for `update_priorities`.
            - `weight` is the float32 importance weight. It is 1 for the least likely transition,
              and always without priorities.

        Raises:
            ValueError: The buffer is empty, or `beta` is outside [0, 1].

        Example:
            >>> env = make("CartPole-v1", 2, seed=0)
            >>> buffer = ReplayBuffer(env, 100, gamma=0.5)
            >>> rollout = Rollout(env, lambda seen: env.action_space.sample(), 4)
            >>> buffer.add(rollout(env.reset())[1])
            >>> batch = buffer.sample(3)
            >>> batch["next_observation"].shape, batch["discount"].tolist()
            ((3, 4), [0.5, 0.5, 0.5])
        """
        return as_variable(self._sample(batch_size, beta))

    def sample_sequences(self, batch_size: int, length: int, beta: Any = 0.4) -> dict[str, Nest]:
        """Draw transitions as `sample` does, each with the steps that followed it in its episode.

        Args:
            batch_size: How many sequences to draw, as a Python integer.
            length: The number of steps in each, as a Python integer.
            beta: As for `sample`.

        Returns:
            A dict like a trajectory, whose tensors begin with the axes `(length, batch_size)`.

            - `observation`, `action`, `reward`, `discount` and any `extras` are as from `sample`,
              but each reward is one step's. `info` has `next_observation` and the bool
              `terminated`.
            - `done` and `valid` are bool. An episode's last stored step is `done`. After it, that
              step is repeated with `valid`, `reward` and `discount` at zero.
            - `index` and `weight` are those of each first step, with the shape `(batch_size,)`.

        Raises:
            ValueError: The buffer is empty, or `beta` is outside [0, 1].

        Example:
            >>> env = make("CartPole-v1", 2, seed=0)
            >>> buffer = ReplayBuffer(env, 100)
            >>> rollout = Rollout(env, lambda seen: env.action_space.sample(), 4)
            >>> buffer.add(rollout(env.reset())[1])
            >>> sequences = buffer.sample_sequences(3, length=5)
            >>> sequences["observation"].shape, sequences["valid"][-1].tolist()
            ((5, 3, 4), [False, False, False])
        """
        return as_variable(self._sequences(batch_size, length, beta))

    def update_priorities(self, index: Any, errors: Any) -> None:
        """Give sampled transitions new priorities. One that has since been overwritten is skipped.

        Args:
            index: The `index` of a sample, of shape `(batch_size,)`.
            errors: A number for each, such as its temporal-difference error. Its priority becomes
                `(abs(error) + 1e-6) ** alpha`.

        Raises:
            ValueError: The buffer is not `prioritized`, the shapes differ, or an error is not
                finite. No priority has changed.

        Example:
            >>> env = make("CartPole-v1", 2, seed=0)
            >>> buffer = ReplayBuffer(env, 100, prioritized=True, alpha=1, seed=0)
            >>> rollout = Rollout(env, lambda seen: env.action_space.sample(), 4)
            >>> buffer.add(rollout(env.reset())[1])
            >>> buffer.update_priorities(ops.arange(8), errors=Tensor([0, 0, 9, 0, 0, 0, 0, 0]))
            >>> buffer.sample(3)["index"].tolist()
            [2, 2, 2]
        """
        self._update(index, errors)

    def size(self) -> Tensor:
        """Count the transitions that the buffer holds.

        Returns:
            An int32 tensor of shape `()`.

        Example:
            >>> int(ReplayBuffer(make("CartPole-v1", 2), 100).size())
            0
        """
        return self._size()

    @outside_graphs
    def get_state(self) -> dict[str, Array]:
        """Save a copy of the buffer's transitions, priorities and random stream.

        Returns:
            A dict of NumPy arrays, to store with `numpy.savez(path, **state)`. [Replay
            buffers](../replay.md) lists the keys.

        Example:
            >>> buffer = ReplayBuffer(make("CartPole-v1", 2), 100)
            >>> np.savez("buffer.npz", **buffer.get_state())
        """
        return self._opened().get_state()

    @outside_graphs
    def set_state(self, state: Any) -> None:
        """Replace all that the buffer holds with what `get_state` saved.

        Args:
            state: The dict that `get_state` gave, or the path of its `.npz` file.

        Raises:
            ValueError: The state is damaged, or comes from a buffer with other arguments or spaces.
                Nothing has changed.

        Example:
            >>> env = make("CartPole-v1", 2, seed=0)
            >>> buffer = ReplayBuffer(env, 100)
            >>> rollout = Rollout(env, lambda seen: env.action_space.sample(), 4)
            >>> buffer.add(rollout(env.reset())[1])
            >>> resumed = ReplayBuffer(env, 100)
            >>> resumed.set_state(buffer.get_state())
            >>> int(resumed.size())
            8
        """
        self._opened().set_state(state)

    @outside_graphs
    def close(self) -> None:
        """Free the memory, which a compiled function that used the buffer would keep for ever.

        Later calls raise a `ValueError`. Closing twice is harmless, and a `with` block closes the
        buffer as it ends.

        Example:
            >>> buffer = ReplayBuffer(make("CartPole-v1", 2), 100)
            >>> buffer.close()
            >>> buffer.size()
            Traceback (most recent call last):
            ValueError: This buffer is closed. Build a new one.
        """
        self._buffer = None
        adding, sampling = (self._add, self._add_step), (self._sample, self._sequences)
        others = self._add_episode, self._unnormalized, self._update, self._size
        for function in (*adding, *sampling, *others):
            function.close(_CLOSED)

    def __enter__(self) -> "ReplayBuffer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _opened(self) -> Buffer:
        if self._buffer is None:
            raise ValueError(_CLOSED)
        return self._buffer


def _normalizers_for(env: Environment) -> Chain:
    if not isinstance(env, Environment):
        raise TypeError(f"env must be an Environment, got {type(env).__name__}. Use make(env).")
    normalizers, obstacle = normalizers_of(env)
    if obstacle:
        raise ValueError(
            f"A ReplayBuffer applies normalisers when it samples, and {obstacle} changes what one "
            "of them gives. Put that normaliser outside it."
        )
    return normalizers


def _layout(env: Environment, space: Space | GymSpace, name: str) -> Layout:
    if not isinstance(space, Space):
        return Layout(space, name)
    return Layout(instance_space(space, env.batched), name, is_narrow(space))


def _intake_for(env: Environment, normalizers: Chain, extras: Any) -> Intake:
    if not isinstance(extras, Mapping | None):
        raise TypeError(f'extras must be a dict such as {{"state": space}}, got {extras!r:.60}.')
    seen, batch_shape = normalizers.source.observation_space, env.done_space.batch_shape
    return Intake(
        _layout(env, seen, "observation"),
        _layout(env, env.action_space, "action"),
        _layout(env, env.reward_space, "reward"),
        {key: _layout(env, space, f"extras[{key!r}]") for key, space in (extras or {}).items()},
        [len(leaf.batch_shape[len(batch_shape) :]) for leaf in leaves_of(seen).values()],
        batch_shape,
        (len(env.agents),) if env.agents else (),
        tuple(parts_in(env.info_space)),
        RawValues(normalizers.transforms, normalizers.pipeline.layout, keeps_shown=True),
    )


def _beneath(env: Environment, hook: str) -> tuple[list[Environment], Environment]:
    """Return the wrapper cells that leave `hook` to the library, and the environment in them.

    They reach from the outermost down to the first of the user's that may change what `hook` does.
    """
    cells = []
    while (wiring := wiring_of(env)).inner is not None:
        if not wiring.fuses and overrides(env, hook, "step", "step_with_info"):
            break
        cells.append(env)
        env = wiring.inner
    return cells, env


def _episode_intake_for(env: Environment, intake: Intake) -> EpisodeIntake:
    cells, source = _beneath(env, "observation")
    transforms = [wiring_of(cell).transform for cell in reversed(cells)]
    stackers = [each for each in transforms if isinstance(each, StackFrames)]
    # A normaliser of observations lies outside all that stack, and is applied when sampling.
    seen = _layout(env, source.observation_space, "observation") if stackers else intake.observation
    cells, source = _beneath(env, "action")
    scales_actions = any(isinstance(cell, RescaleAction) for cell in cells)
    action = _layout(env, source.action_space, "action")
    return EpisodeIntake(intake, seen, action, stackers, scales_actions)
