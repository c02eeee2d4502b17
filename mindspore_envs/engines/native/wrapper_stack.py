"""Resetting some rows of a VectorEnv through its wrappers, with the other rows left alone."""

import copy
import functools
import io
import types
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import Space
from gymnasium.vector import VectorEnv, VectorObservationWrapper, VectorWrapper
from gymnasium.wrappers import vector as stock

from mindspore_envs.core.nests import Array
from mindspore_envs.engines.native.declarations import declares_mask, mask_remedy, overrides

ResetOptions = dict[str, Any] | None


class _Link(VectorWrapper):
    """Stands beneath a wrapper in place of the next layer, with another `reset` and `step`."""

    def __init__(self, env: Any, reset: Callable[..., Any], step: Callable[..., Any]) -> None:
        super().__init__(env)
        vars(self).update(reset=reset, step=step)

    def __getattr__(self, name: str) -> Any:
        if name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)


class WrapperStack:
    """Resets and steps a VectorEnv through its wrappers, so that each of them sees the mask.

    Gymnasium's layers take `reset_mask` out of the options as they read it, so that the layers
    round them never see it. So a `_Link` goes between each two layers, and hands down a fresh copy.
    """

    def __init__(
        self, layers: list[Any], reset: Callable[..., Any], step: Callable[..., Any]
    ) -> None:
        """Link the layers. `reset` and `step` are called in place of the simulator's own."""
        self._simulator, self._reset_simulator = layers[-1], reset
        self._watched = list(filter(_must_be_stateless, layers))
        self._mask: Array | None = None
        self._replaces_filler = False
        self._reset, self.step = functools.partial(self._reset_layer, layers[-1]), step
        for wrapper in reversed(layers[:-1]):
            wrapper.env = _Link(wrapper.env, self._reset, self.step)
            self._reset, self.step = functools.partial(self._reset_layer, wrapper), wrapper.step

    def reset(
        self, mask: Array | None, seed: Any, options: ResetOptions, replaces_filler: bool
    ) -> Any:
        """Reset the rows in `mask`, or all for `None`, and return the whole batch's observation."""
        states = [] if mask is None else [(layer, _state_of(layer)) for layer in self._watched]
        self._mask, self._replaces_filler = mask, replaces_filler
        observation = self._reset(seed=seed, options=options)[0]
        self._mask, self._replaces_filler = None, False
        for layer, before in states:
            if before is None or before != _state_of(layer):
                raise ValueError(
                    f"{type(layer).__name__} keeps state as it observes, or holds what cannot be "
                    "pickled to check that, and a reset of some rows shows it the others again. "
                    f"{mask_remedy(layer)}"
                )
        return observation

    def _reset_layer(self, layer: Any, seed: Any = None, options: ResetOptions = None) -> Any:
        mask, options = self._mask, None if options is None else dict(options)
        if isinstance(layer, stock.NormalizeObservation) and mask is not None:
            # It refuses a mask, because it would count the running rows a second time.
            layer = copy.copy(layer)
            layer.close = lambda: None  # Before Gymnasium 1.3, freeing it would close the source.
            layer.obs_rms = _CountingRows(layer.obs_rms, mask)
            (options or {}).pop("reset_mask", None)
        elif mask is not None:
            options = {**(options or {}), "reset_mask": mask.copy()}
        if layer is self._simulator:
            if self._replaces_filler:  # A filler step has no seed, nor a wrapper's options.
                seed, options = None, None if mask is None else {"reset_mask": mask.copy()}
            return self._reset_simulator(seed, options, self._replaces_filler)
        if not isinstance(layer, stock.NormalizeReward):
            return layer.reset(seed=seed, options=options)
        # Its `reset` wipes every row's return, where a filler step wipes none.
        returns = layer.accumulated_reward.copy()
        if not self._replaces_filler:
            returns[np.s_[:] if mask is None else mask] = 0
        started = layer.reset(seed=seed, options=options)
        layer.accumulated_reward[:] = returns
        return started


class _CountingRows:
    """Wraps running statistics, so that an update counts only the rows in `mask`."""

    def __init__(self, statistics: Any, mask: Array) -> None:
        self._statistics, self._mask = statistics, mask

    def update(self, batch: Array) -> None:
        self._statistics.update(batch[self._mask])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._statistics, name)


def _must_be_stateless(layer: Any) -> bool:
    """Return whether a user's code changes observations here, with no `honours_reset_mask`.

    A reset by mask shows such a layer the running rows again, so it must keep no state.

    Hooks on actions and rewards may keep state: they run once a step, and never in a reset.
    """
    if not isinstance(layer, VectorObservationWrapper) or declares_mask(layer):
        return False
    takes_code = type(layer) in (stock.TransformObservation, stock.VectorizeTransformObservation)
    return takes_code or overrides(layer, {"observations"})


class _StatePickler(cloudpickle.Pickler):
    def persistent_id(self, value: Any) -> int | None:
        return 0 if isinstance(value, (VectorEnv, Space, type, types.CodeType)) else None


def _state_of(layer: Any) -> bytes | None:
    """Return a pickle of all that a wrapper holds, or `None` if it cannot be pickled.

    That includes its functions' closures, but not the layers beneath it.
    """
    held = layer.wrapper if type(layer) is stock.VectorizeTransformObservation else vars(layer)
    try:
        _StatePickler(file := io.BytesIO()).dump(held)
    except Exception:  # An object's `__reduce__` may raise anything.
        return None
    return file.getvalue()
