"""Choosing the engine for a VectorEnv, and the engines for SyncVectorEnv and NumPy's CartPole."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.envs.classic_control.utils import maybe_parse_reset_bounds
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

from mindspore_envs.batch.engine import Engine, Ids
from mindspore_envs.batch.options import Options
from mindspore_envs.core.errors import require
from mindspore_envs.core.nests import Array, own_copy
from mindspore_envs.core.seeds import Seeds
from mindspore_envs.engines.native.ale import ALE_MODULE, AleEngine
from mindspore_envs.engines.native.async_vector import AsyncEngine
from mindspore_envs.engines.native.declarations import overrides
from mindspore_envs.engines.native.vector import VectorEngine
from mindspore_envs.engines.native.wrapper_stack import ResetOptions


def open_engine(source: Any, options: Options) -> Engine:
    options.refuse_worker_options()
    options.refuse("wrappers", "env_kwargs", why="this VectorEnv is built; configure it first")
    layers = [source]
    while isinstance(layers[-1], VectorWrapper):
        layers.append(layers[-1].env)
    if source.closed:
        raise ValueError("This VectorEnv is closed. Build a new one.")
    if getattr(layers[-1], "batch_size", source.num_envs) != source.num_envs:
        raise ValueError("This VectorEnv returns partial batches. Build it without batch_size.")
    return _engine_for(layers[-1])(layers, options)


def _engine_for(simulator: Any) -> type[VectorEngine]:
    if hasattr(simulator, "all_env_ids"):
        return require("mindspore_envs.engines.native.envpool_control", "envpool").WrappedPoolEngine
    if isinstance(simulator, CartPoleVectorEnv) and not overrides(simulator):
        return NumpyCartPoleEngine
    if isinstance(simulator, SyncVectorEnv):
        return SyncEngine
    if isinstance(simulator, AsyncVectorEnv):
        return AsyncEngine
    is_ale = any(kind.__module__ == ALE_MODULE for kind in type(simulator).__mro__)
    return AleEngine if is_ale else VectorEngine


class SyncEngine(VectorEngine):
    honours_mask = survives_fork = True

    def __init__(self, layers: list[Any], options: Options) -> None:
        # A bare SyncVectorEnv need not keep its own mode, and is quickest with none.
        is_bare = type(layers[0]) is SyncVectorEnv and not overrides(layers[0])
        super().__init__(layers, options, AutoresetMode.DISABLED if is_bare else None)
        if is_bare:
            self.simulator.autoreset_mode = AutoresetMode.DISABLED
        for instance in self.simulator.envs:
            instance.reset = functools.partial(_reset_instance, instance.reset)

    def set_attr(self, name: str, value: Any, ids: Ids) -> None:
        self.require_attr(name, ids)
        for row in self.listed(ids):
            self.simulator.envs[row].set_wrapper_attr(name, own_copy(value))


def _reset_instance(reset: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call an instance's `reset`, with `None` in place of empty options.

    A reset by mask would give it `{}`, where it has reason to expect `None`.
    """
    if "options" in kwargs:
        kwargs["options"] = kwargs["options"] or None
    return reset(*args, **kwargs)


class NumpyCartPoleEngine(VectorEngine):
    honours_mask = survives_fork = True

    def check_seeds(self, seeds: Seeds) -> None:
        if not isinstance(seeds, range):
            raise ValueError("This VectorEnv has one generator for all. Give seed as one integer.")

    def check_reset(self, ids: Ids, options: ResetOptions) -> None:
        super().check_reset(ids, options)
        if self.seeds and len(self.listed(ids)) < self.size:
            raise ValueError(
                "This VectorEnv takes a new seed only in a reset of all its instances."
            )

    def reset_simulator(self, seed: Any, options: ResetOptions, replaces_filler: bool) -> Any:
        mask = (options or {}).get("reset_mask")
        if mask is None and not replaces_filler:
            return super().reset_simulator(seed, options, replaces_filler)
        rows = np.ones(self.size, bool) if mask is None else mask
        return reset_cartpoles(self.simulator, rows, options), {}


def reset_cartpoles(source: Any, mask: Array, options: ResetOptions = None) -> Array:
    """Reset the rows in `mask` of Gymnasium's NumPy CartPole, and return all observations.

    It has no partial reset of its own, but its state is public.
    """
    low, high = maybe_parse_reset_bounds(options, source.low, source.high)
    starts = source.np_random.uniform(low, high, (4, np.count_nonzero(mask)))
    source.state[:, mask], source.steps[mask], source.prev_done[mask] = starts, 0, False
    return source.state.T.astype(np.float32)
