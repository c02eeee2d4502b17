"""A replay buffer whose methods are graph operators."""

import numbers
from typing import Any

from mindspore import Tensor, nn

from mindspore_envs.bridge.copying import CopiesDeeply
from mindspore_envs.bridge.function import HostFunction
from mindspore_envs.bridge.runtime import outside_graphs
from mindspore_envs.bridge.tensors import as_variable
from mindspore_envs.cells.environment import Environment
from mindspore_envs.cells.spaces.agents import instance_space
from mindspore_envs.cells.spaces.space import Space, is_narrow, parts_in
from mindspore_envs.cells.wrappers.chain import Chain, normalizers_of
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.nests import Array, Nest
from mindspore_envs.replay.buffer import Buffer
from mindspore_envs.replay.intake import Intake
from mindspore_envs.spaces.layout import Layout
from mindspore_envs.transforms.raw import RawValues

_CLOSED = "This buffer is closed. Build a new one."


class ReplayBuffer(CopiesDeeply, nn.Cell):
    """Stores trajectories and samples transitions from them, in a graph or eagerly.

    Args:
        env: The environment that the trajectories come from, with all its wrapper cells. Behind
            normalisers, raw values are stored, and `sample` applies the statistics of the moment.
        capacity: The number of transitions over all instances, rounded down to whole steps of the
            batch. The oldest make room.
        n_step: The most steps of one episode that a sampled `reward` sums.
        gamma: The discount of that sum.
        prioritized: Draw in proportion to `abs(error) ** alpha`. That needs the `compiled` extra.
        alpha: From 0, which draws evenly, to 1.
        seed: For the draws.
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
    ) -> None:
        super().__init__(auto_prefix=False)
        for name, value in [("gamma", gamma), ("alpha", alpha)]:
            if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
                raise ValueError(f"{name} must be a number from 0 to 1, got {value!r}.")
        normalizers = _normalizers_for(env)
        buffer = Buffer(
            _intake_for(env, normalizers),
            normalizers.pipeline,
            whole_number("capacity", capacity),
            whole_number("n_step", n_step),
            float(gamma),
            float(alpha) if prioritized else None,
            None if seed is None else whole_number("seed", seed, least=0),
        )
        self._buffer: Buffer | None = buffer
        self._add = HostFunction(buffer.add, buffer.preview_add)
        self._sample = normalizers.function(buffer.sample, buffer.preview_sample, learns=False)
        self._update = HostFunction(buffer.update_priorities, buffer.preview_update)
        self._size = HostFunction(buffer.size, buffer.size)

    def add(self, trajectory: dict[str, Nest]) -> None:
        """Store a `Rollout`'s trajectory, or a time-major dict with the same keys.

        Its info must have `terminated` and `next_observation`, and also `restarted`,
        `agent_terminated` and `agent_truncated` where the environment has them.
        """
        self._add(trajectory)

    def sample(self, batch_size: int, beta: Any = 0.4) -> dict[str, Nest]:
        """Draw transitions, with replacement. An empty buffer is an error.

        The dict has `observation`, `action`, `reward`, `next_observation`, `discount`, `index` and
        `weight`. The target of a value is `reward + discount * value(next_observation)`. `weight`
        undoes the priorities to the degree `beta`, which may be a tensor; it is at most 1.
        """
        return as_variable(self._sample(batch_size, beta))

    def update_priorities(self, index: Any, errors: Any) -> None:
        """Give sampled transitions new errors. One that has since been overwritten is skipped."""
        self._update(index, errors)

    def size(self) -> Tensor:
        """The number of transitions that it holds."""
        return self._size()

    @outside_graphs
    def get_state(self) -> dict[str, Array]:
        """A copy of its transitions, priorities and random stream, as a dict for `numpy.savez`."""
        return self._opened().get_state()

    @outside_graphs
    def set_state(self, state: Any) -> None:
        """Restore what `get_state` gave, or its file. One that does not fit changes nothing."""
        self._opened().set_state(state)

    @outside_graphs
    def close(self) -> None:
        """Free its memory, which a compiled function that used it would otherwise keep for ever.

        Later calls are errors. Closing twice is harmless; `with` closes on leaving.
        """
        self._buffer = None
        for function in (self._add, self._sample, self._update, self._size):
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
    if env.turn_based:
        raise ValueError(
            "A ReplayBuffer cannot hold a game in turns, where the next observation is another "
            "player's. Learn from each Rollout's trajectory instead."
        )
    normalizers, obstacle = normalizers_of(env)
    if obstacle:
        raise ValueError(
            f"A ReplayBuffer applies normalisers when it samples, and {obstacle} changes what one "
            "of them gives. Put that normaliser outside it."
        )
    return normalizers


def _intake_for(env: Environment, normalizers: Chain) -> Intake:
    def layout(space: Space, name: str) -> Layout:
        return Layout(instance_space(space, env.batched), name, is_narrow(space))

    return Intake(
        layout(normalizers.source.observation_space, "observation"),
        layout(env.action_space, "action"),
        layout(env.reward_space, "reward"),
        env.done_space.batch_shape,
        (len(env.agents),) if env.agents else (),
        tuple(parts_in(env.info_space)),
        RawValues(normalizers.transforms),
    )
