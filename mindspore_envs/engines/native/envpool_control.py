"""Control of one EnvPool pool. Only this module uses a pool's private parts."""

import functools
import types
import warnings
from typing import Any

import numpy as np
from envpool.registration import registry
from gymnasium.spaces import Box
from gymnasium.vector.utils import create_empty_array

from mindspore_envs.batch.engine import Ids
from mindspore_envs.batch.options import Options
from mindspore_envs.core.nests import Array, Nest, map_leaves, own_copy
from mindspore_envs.core.seeds import Seeds
from mindspore_envs.engines.native.base import SourceStep, together
from mindspore_envs.engines.native.vector import VectorEngine
from mindspore_envs.engines.native.wrapper_stack import ResetOptions
from mindspore_envs.spaces.layout import parts_of, space_of

FIXED_SEEDS = (
    "A pool's seeds are fixed when it is built. Pass seed to envpool.make, or give make the id "
    'and backend="envpool".'
)
NO_OPTIONS = "EnvPool takes no reset options. Configure it with env_kwargs."


class PoolControl:
    """Sends to a pool and receives from it, and always knows how many results it owes.

    A pool that is asked for a result too many hangs, and one that holds a result too many aborts
    the interpreter. Its public methods run Python after the C++ call, where an interrupt would
    spoil the count, so each C++ call is made here, `together` with its change to `owed`.
    """

    def __init__(self, pool: Any, limit: int | None = None) -> None:
        config = pool.config
        if not hasattr(type(pool), "single_observation_space"):
            raise ValueError('The pool must be built with env_type="gymnasium".')
        if (players := config["max_num_players"]) > 1:
            raise ValueError(
                f"The pool must be for one player, and this one is for {players}. "
                "For a game or a team, give make a PettingZoo environment."
            )
        self.pool, self.is_async = pool, pool.is_async
        # ViZDoom has `episodic_life` too, but does not report the game's own outcome.
        self.is_atari = (
            "episodic_life" in config and "info:terminated" in pool.spec.state_array_spec
        )
        # An item for each call of `receive` that will return.
        self.owed: list[int] = []
        limit = limit or _chosen_limit(pool)
        # Many tasks ignore their time limit. Atari's does not, and its reset may only end a life.
        self._limit = None if self.is_atari else limit
        _correct_spaces(pool)

    def info_keys(self) -> set[str]:
        names = (key[5:] for key in self.pool.spec.state_array_spec if key.startswith("info:"))
        keys = {name.replace(":", ".").partition(".")[0] for name in names}
        return keys - {"env_id", "players"} | {"elapsed_step"}

    def _owe(self, start: Any, argument: Any, rows: Array) -> None:
        """Call `start(argument)` and count the results now owed, with no interrupt between."""
        batches = range(len(rows) if self.is_async else 1)
        together(functools.partial(start, argument), functools.partial(self.owed.extend, batches))

    def send(self, actions: Nest, rows: Array) -> None:
        arrays = self.pool._from(actions, rows)
        self.pool._check_action(arrays)
        self._owe(self.pool._send, arrays, rows)

    def start_resets(self, rows: Array) -> None:
        self._owe(self.pool._reset, rows.astype(np.int32), rows)

    def start_next(self, rows: Array) -> None:
        """Start these rows' next episodes, which for Atari may be the next life of the same game.

        An instance that has ended answers any action with its next first observation.
        """
        if self.is_atari:
            self.send(create_empty_array(self.pool.action_space, len(rows)), rows)
        else:
            self.start_resets(rows)

    def receive(self) -> SourceStep:
        arrays = together(self.pool._recv, self.owed.pop)[0]
        results = SourceStep(*self.pool._to(arrays, False, True))
        if self._limit:
            is_late = results.info["elapsed_step"] >= self._limit
            return results._replace(truncated=results.truncated | (is_late & ~results.terminated))
        return results

    def discard(self) -> None:
        while self.owed:
            together(self.pool._recv, self.owed.pop)

    def true_outcome(self, results: SourceStep) -> tuple[Any, Any]:
        """Return an Atari game's own rewards and endings, or `(None, None)` for another task.

        The step's rewards may be clipped, and its episodes may be single lives.
        """
        if not self.is_atari:
            return None, None
        return results.info["reward"], (results.info["terminated"] != 0) | results.truncated


def _chosen_limit(pool: Any) -> int | None:
    """Return the pool's `max_episode_steps` if the user chose it, or `None` if it is a default.

    A default must not be enforced. Highway's, for example, has to yield to its `duration`.
    """
    kind, limit = type(pool.spec), pool.config["max_episode_steps"]
    default = kind.gen_config().max_episode_steps
    defaults = {
        settings.get("max_episode_steps", default)
        for _, spec_name, settings in registry.specs.values()
        if spec_name == kind.__name__
    }
    return None if limit in defaults else limit


def _true_bounds(low: Any, high: Any, dtype: Any) -> tuple[Array, Array]:
    """Return these bounds with infinities where EnvPool means "unbounded".

    It spells that as the range from the least positive float to the greatest.
    """
    limits = np.finfo(dtype)
    is_open = np.equal(low, limits.tiny)
    high = np.where(is_open & np.equal(high, limits.max), np.inf, high)
    return np.where(is_open, -np.inf, low).astype(dtype), high.astype(dtype)


def _correct_spaces(pool: Any) -> None:
    """Give the pool Gymnasium spaces with true bounds.

    Its own conversion believes the false ones, or fails on them.
    """
    specs = {name: getattr(pool.spec, name) for name in ("state_array_spec", "action_array_spec")}
    for field in (field for fields in specs.values() for field in fields.values()):
        if (
            np.dtype(field.dtype).kind == "f"
            and np.ndim(field.minimum) == np.ndim(field.maximum) == 0
        ):
            bounds = _true_bounds(field.minimum, field.maximum, field.dtype)
            field.minimum, field.maximum = map(float, bounds)
    kind, corrected = type(pool.spec), types.SimpleNamespace(**specs)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*precision lowered")  # From its float64 bounds.
        pool._gym_observation_space = kind.observation_space.fget(corrected)
        pool._gym_action_space = kind.action_space.fget(corrected)


class WrappedPoolEngine(VectorEngine):
    """The engine for a pool under Gymnasium's vector wrappers.

    The wrappers need a whole batch, and the pool returns only the rows that were reset. So the last
    results are kept to fill in the others.
    """

    honours_mask = starts_seeded = True

    def __init__(self, layers: list[Any], options: Options) -> None:
        self._control = PoolControl(layers[-1])
        if self._control.is_async:
            raise ValueError("This VectorEnv returns partial batches. Build it without batch_size.")
        self.info_keys = self._control.info_keys()
        self._last: Any = None
        super().__init__(layers, options)

    def true_space(self, space: Any) -> Any:
        if (parts := parts_of(space)) is not None:
            return space_of(map_leaves(self.true_space, parts))
        if not isinstance(space, Box) or np.dtype(space.dtype).kind != "f":
            return space
        bounds = _true_bounds(space.low, space.high, space.dtype)
        return Box(*bounds, dtype=space.dtype)

    def check_seeds(self, seeds: Seeds) -> None:
        raise ValueError(FIXED_SEEDS)

    def check_reset(self, ids: Ids, options: ResetOptions) -> None:
        super().check_reset(ids, options)
        if options:
            raise ValueError(NO_OPTIONS)

    def reset_simulator(self, seed: Any, options: ResetOptions, replaces_filler: bool) -> Any:
        mask = (options or {}).get("reset_mask")
        start = self._control.start_next if replaces_filler else self._control.start_resets
        start(self.simulator.all_env_ids if mask is None else np.flatnonzero(mask))
        results = self._control.receive()
        started = results.observation, results.info
        if mask is None:
            self._last = started
        else:
            map_leaves(lambda column, rows: column.__setitem__(mask, rows), self._last, started)
        return own_copy(self._last)

    def step_simulator(self, actions: Nest) -> SourceStep:
        self._control.send(actions, self.simulator.all_env_ids)
        results = self._control.receive()
        self._last = own_copy((results.observation, results.info))  # Wrappers write in place.
        paid, self.over = self._control.true_outcome(results)
        if paid is not None:
            self.scores.append(paid)
        return results

    def abandon(self) -> None:
        super().abandon()
        self._control.discard()
