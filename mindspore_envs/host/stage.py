"""A change to an environment's results that runs on the host."""

import warnings
from typing import Any

import numpy as np

from mindspore_envs.core.nests import Nest
from mindspore_envs.host.moments import Moments


class Stage:
    """`rows` names instances: `None` for all, or ids. Inputs are borrowed, and never changed."""

    frozen = False

    def show(self, observation: Nest) -> Nest:
        """An observation as the policy sees it. This counts nothing."""
        return observation

    def on_reset(self, observation: Nest, rows: Any) -> Nest:
        raise NotImplementedError

    def on_reset_where(self, observation: Nest, mask: Any) -> Nest:
        raise NotImplementedError

    def on_step(self, results: Nest, rows: Any) -> Nest:
        """`results` is `(observation, reward, done, info)`, from a step or from `recv`."""
        raise NotImplementedError

    def on_restore(self, observation: Nest) -> Nest:
        """The wrapped environment was put into a saved state."""
        return self.show(observation)

    def preview_reset(self, observation: Nest, rows: Any = None) -> Nest:
        return self.show(observation)

    def preview_step(self, results: Nest, rows: Any = None) -> Nest:
        observation, reward, done, info = results
        shown = self.show(observation)
        return shown, reward, done, info | {"next_observation": shown}

    def _learns(self, moments: Moments) -> bool:
        if self.frozen and not moments.count:
            warnings.warn(
                "This normaliser is frozen and has no statistics, so it changes nothing. Load a "
                "checkpoint into a Cell that holds it, or build it with share=.",
                stacklevel=1,
            )
        return not self.frozen


class Staged:
    """A driver, or another of these, with a stage after it. Together they are one operator."""

    def __init__(self, host: Any, stage: Stage) -> None:
        self._host, self._stage = host, stage

    def reset(self, ids: Any = None, options: Any = None) -> Nest:
        return self._stage.on_reset(self._host.reset(ids, options), ids)

    def reset_where(self, mask: Any) -> Nest:
        return self._stage.on_reset_where(self._host.reset_where(mask), np.asarray(mask, bool))

    def step_with_info(self, action: Nest, ids: Any = None) -> Nest:
        return self._stage.on_step(self._host.step_with_info(action, ids), ids)

    def step(self, action: Nest, ids: Any = None) -> Nest:
        return self.step_with_info(action, ids)[:3]

    def recv(self) -> Nest:
        return self._stage.on_step(self._host.recv(), None)

    def preview_reset(self, ids: Any = None, options: Any = None) -> Nest:
        return self._stage.show(self._host.preview_reset(ids, options))

    def preview_reset_where(self, mask: Any) -> Nest:
        return self._stage.show(self._host.preview_reset_where(mask))

    def preview_step_with_info(self, action: Nest, ids: Any = None) -> Nest:
        return self._stage.preview_step(self._host.preview_step_with_info(action, ids))

    def preview_step(self, action: Nest, ids: Any = None) -> Nest:
        return self.preview_step_with_info(action, ids)[:3]

    def preview_recv(self) -> Nest:
        return self._stage.preview_step(self._host.preview_recv())
