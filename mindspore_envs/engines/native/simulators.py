"""The innermost layer of a VectorEnv, with what each kind needs to behave as the engine expects."""

import copy
import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from gymnasium.envs.classic_control.utils import maybe_parse_reset_bounds
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from mindspore_envs.batch.options import Options
from mindspore_envs.core.nests import Array, Nest, own_copy
from mindspore_envs.core.seeds import Seeds

ResetOptions = dict[str, Any] | None
Started = tuple[Nest, Any]
_NUMBERS = (int, float, np.bool_, np.number, np.ndarray)


class Simulator:
    """Any VectorEnv. Until `take_over` it is left as it came, so a refusal does not spoil it."""

    # Whether a reset by mask is known to leave the other rows alone.
    honours_mask = False
    starts_seeded = survives_fork = False
    # The keys of its info, if they are the same at every step.
    info_keys: Collection[str] | None = None
    # Which games the last step ended, where an episode may be less than a game.
    over: Any = None

    def __init__(self, env: Any, mode: AutoresetMode, options: Options) -> None:
        self.env, self.mode = env, mode
        self._has_declared = bool(options.info)
        # The keys that the last step's info had before any wrapper added to it.
        self.own_keys: Collection[str] = ()
        self._paid: Array | None = None

    def take_over(self) -> None:
        if self._has_declared:
            self.env._add_info = functools.partial(_add_without_loss, self.env._add_info)

    def release(self) -> None:
        vars(self.env).pop("_add_info", None)

    def true_space(self, space: Any) -> Any:
        """What a space that a wrapper derived from this simulator's really is."""
        return space

    def add_paid(self, score: Array | None) -> None:
        """A wrapper may take several steps for one."""
        self._paid = score if self._paid is None else self._paid + score

    def take_paid(self) -> Array | None:
        """The game's own rewards since the last call, if its steps give others."""
        paid, self._paid = self._paid, None
        return paid

    def check_seeds(self, seeds: Seeds) -> None:
        """Raise `ValueError` for seeds that it cannot take."""

    def check_reset(self, is_partial: bool, is_seeded: bool, options: ResetOptions) -> None:
        """Raise `ValueError` for a reset that it cannot do."""

    def seed_argument(self, seeds: list[int | None], mask: Array) -> Any:
        """Seeds that are not simply consecutive, as its `reset` takes them."""
        return seeds

    def reset(self, seed: Any, options: ResetOptions) -> Started:
        return self.env.reset(seed=seed, options=options)

    def start_next(self, mask: Array | None) -> Started:
        """What its next step would do to these ended rows, with the others not stepped."""
        return self.reset(None, None if mask is None else {"reset_mask": mask.copy()})

    def step(self, actions: Nest) -> Any:
        results = self.env.step(actions)
        if self._has_declared and isinstance(results[4], dict):
            self.own_keys = tuple(results[4])
        return results

    def recover(self) -> None:
        """After a failure or an interrupt, have nothing in flight."""

    def revive(self) -> None:
        """Rebuild what `recover` had to give up."""

    def disown(self) -> None:
        """As for `Engine.disown`."""

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return list(self.env.call(name, *args, **kwargs))

    def get_attr(self, name: str) -> list[Any]:
        return list(self.env.get_attr(name))

    def set_attr(self, name: str, value: Any, rows: list[int]) -> None:
        values = self.get_attr(name)
        for row in rows:
            values[row] = own_copy(value)
        self.env.set_attr(name, values)

    def require_attr(self, name: str, rows: Any) -> None:
        found = self.call("has_wrapper_attr", (name,), {})
        for row in rows:
            if not found[row]:
                raise AttributeError(f"Instance {row} has no attribute {name!r}.")


def _add_without_loss(
    add: Callable[..., Any], columns: dict[str, Any], info: dict[str, Any], row: int
) -> Any:
    """Gymnasium gives a column the type of its first value, and casts the later ones to it."""
    for key, value in info.items():
        column = columns.get(key)
        if isinstance(column, np.ndarray) and isinstance(value, _NUMBERS):
            dtype = np.asarray(value).dtype
            if dtype != column.dtype and {dtype.kind, column.dtype.kind} <= set("biuf"):
                columns[key] = column.astype(np.promote_types(column.dtype, dtype))
    return add(columns, info, row)


def _add_with_own_ending(
    add: Callable[..., Any], columns: dict[str, Any], info: dict[str, Any], row: int
) -> Any:
    """An instance that reuses an array overwrites its final observation as it resets."""
    if "final_obs" in info:
        info = {**info, "final_obs": copy.deepcopy(info["final_obs"])}
    return add(columns, info, row)


class SyncSimulator(Simulator):
    honours_mask = survives_fork = True
    env: SyncVectorEnv[Any, Any]

    def take_over(self) -> None:
        super().take_over()
        env: Any = self.env
        self._instances = env.envs
        if self.mode == AutoresetMode.SAME_STEP:
            env._add_info = functools.partial(_add_with_own_ending, env._add_info)

    def reset(self, seed: Any, options: ResetOptions) -> Started:
        if options is None or options.keys() != {"reset_mask"}:
            return super().reset(seed, options)
        self.env.envs = list(self._instances)
        for row in np.flatnonzero(options["reset_mask"]).tolist():
            self.env.envs[row] = _WithoutOptions(self._instances[row])
        started = super().reset(seed, options)
        self.recover()
        return started

    def recover(self) -> None:
        self.env.envs = self._instances

    def set_attr(self, name: str, value: Any, rows: list[int]) -> None:
        self.require_attr(name, rows)
        for row in rows:
            self._instances[row].set_wrapper_attr(name, own_copy(value))


class _WithoutOptions:
    """A reset by mask gives an instance the options `{}`, where it has reason to expect `None`."""

    def __init__(self, instance: Any) -> None:
        self._instance = instance

    def reset(self, seed: int | None, options: ResetOptions) -> Any:
        return self._instance.reset(seed=seed, options=options or None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._instance, name)


class NumpyCartPole(Simulator):
    honours_mask = survives_fork = True

    def check_seeds(self, seeds: Seeds) -> None:
        if not isinstance(seeds, range):
            raise ValueError("This VectorEnv has one generator for all. Give seed as one integer.")

    def check_reset(self, is_partial: bool, is_seeded: bool, options: ResetOptions) -> None:
        if is_partial and is_seeded:
            raise ValueError(
                "This VectorEnv takes a new seed only in a reset of all its instances."
            )

    def reset(self, seed: Any, options: ResetOptions) -> Started:
        if options is None or "reset_mask" not in options:
            return super().reset(seed, options)
        return reset_cartpoles(self.env, options["reset_mask"], options), {}

    def start_next(self, mask: Array | None) -> Started:
        return super().start_next(np.ones(self.env.num_envs, bool) if mask is None else mask)


def reset_cartpoles(source: Any, mask: Array, options: ResetOptions = None) -> Array:
    """Gymnasium's NumPy CartPole has no partial reset, but its state is public."""
    low, high = maybe_parse_reset_bounds(options, source.low, source.high)
    starts = source.np_random.uniform(low, high, (4, np.count_nonzero(mask)))
    source.state[:, mask], source.steps[mask], source.prev_done[mask] = starts, 0, False
    return source.state.T.astype(np.float32)
