"""Resetting some rows of a VectorEnv through its wrappers, with the other rows left alone."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward

from mindspore_envs.core.nests import Array
from mindspore_envs.engines.native.simulators import ResetOptions, Simulator, Started


def layers_of(source: Any) -> list[Any]:
    """The wrappers from the outside in, and then the simulator."""
    return [source, *layers_of(source.env)] if isinstance(source, VectorWrapper) else [source]


class _Link(VectorWrapper):
    """Goes beneath a wrapper, and stands for the layer that was there."""

    def __init__(self, env: Any, reset: Callable[..., Any], step: Callable[..., Any]) -> None:
        super().__init__(env)
        vars(self).update(reset=reset, step=step)

    def __getattr__(self, name: str) -> Any:
        if name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)


class WrapperStack:
    """Puts a link between each two layers of a source, until `release`.

    Gymnasium's layers take `reset_mask` out of the options as they read it, so that the layers
    round them never see it. Each link hands down a fresh copy.
    """

    def __init__(self, layers: list[Any], simulator: Simulator, mode: AutoresetMode) -> None:
        self._layers, self._simulator, self._mode = layers, simulator, mode
        self._mask: Array | None = None
        self._is_automatic = False
        self._reset = functools.partial(self._reset_layer, layers[-1])
        self.step = simulator.step
        for wrapper in reversed(layers[:-1]):
            wrapper.env = _Link(wrapper.env, self._reset, self.step)
            self._reset, self.step = functools.partial(self._reset_layer, wrapper), wrapper.step

    def release(self) -> None:
        for wrapper, inner in zip(self._layers, self._layers[1:], strict=False):
            wrapper.env = inner

    def reset(self, mask: Array | None, seed: Any, options: ResetOptions, automatic: bool) -> Any:
        """A batch with the first observations of the rows in `mask`, or of all for `None`."""
        self._mask, self._is_automatic = mask, automatic
        observation = self._reset(seed=seed, options=options)[0]
        self._mask, self._is_automatic = None, False
        return observation

    def _reset_layer(self, layer: Any, seed: Any = None, options: ResetOptions = None) -> Started:
        options = None if options is None else dict(options)
        if self._mask is not None:
            options = {**(options or {}), "reset_mask": self._mask.copy()}
        if layer is self._layers[-1]:
            if self._is_automatic and self._mode == AutoresetMode.NEXT_STEP:
                return self._simulator.start_next(self._mask)
            return self._simulator.reset(seed, options)
        if isinstance(layer, NormalizeReward):
            return self._reset_keeping_returns(layer, seed, options)
        if isinstance(layer, NormalizeObservation) and options and self._mask is not None:
            # It refuses a mask, because it would count the running rows a second time.
            del options["reset_mask"]
            layer = copy.copy(layer)
            layer.obs_rms = _CountingRows(layer.obs_rms, self._mask)
        return layer.reset(seed=seed, options=options)

    def _reset_keeping_returns(self, layer: Any, seed: Any, options: ResetOptions) -> Started:
        """Its `reset` wipes every row's return, where a filler step wipes none."""
        returns = layer.accumulated_reward.copy()
        if not (self._is_automatic and self._mode == AutoresetMode.NEXT_STEP):
            returns[np.s_[:] if self._mask is None else self._mask] = 0
        started = layer.reset(seed=seed, options=options)
        layer.accumulated_reward[:] = returns
        return started


class _CountingRows:
    """Running statistics that take in only some rows of a batch."""

    def __init__(self, statistics: Any, mask: Array) -> None:
        self._statistics, self._mask = statistics, mask

    def update(self, batch: Array) -> None:
        self._statistics.update(batch[self._mask])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._statistics, name)
