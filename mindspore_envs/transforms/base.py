"""A change to an environment's results that runs on the host."""

import warnings
from typing import Any

import numpy as np

from mindspore_envs.batch.host import Host, Moves, Step, Transition
from mindspore_envs.core.nests import Array, Nest
from mindspore_envs.transforms.lens import Lens
from mindspore_envs.transforms.moments import Moments


class Stage:
    """`rows` names instances: `None` for all, or ids. Inputs are borrowed, and never changed."""

    frozen = False
    # Names its `memory` in a saved state, and so must never change.
    title = ""
    # What a normaliser was given in the last step or rollout, for a replay buffer.
    raw: dict[str, Array] | None = None
    # The keys of info that it needs, if the environment has them.
    reads: tuple[str, ...] = ()

    def show(self, observation: Nest) -> Nest:
        """An observation as the policy sees it. This counts nothing."""
        return observation

    def on_reset(self, observation: Nest, rows: Any) -> Nest:
        raise NotImplementedError

    def on_reset_where(self, observation: Nest, mask: Any) -> Nest:
        raise NotImplementedError

    def on_step(self, results: Transition, rows: Any) -> Transition:
        """`results` come from a step, or from `recv`."""
        raise NotImplementedError

    def on_plain_step(self, results: tuple[Nest, ...], rows: Any) -> Transition:
        """The same for results that come out of a graph, which has only plain tuples."""
        return self.on_step(Transition(*results), rows)

    def lens(self) -> Lens:
        """The stage as it is now, for a policy that runs beside the instances."""
        return Lens()

    def on_rollout(self, results: Transition) -> Transition:
        """Time-major results as they were seen through `lens`. Only then does it learn."""
        return results

    def after_rollout(self, observation: Nest) -> Nest:
        """The last observation once more, with what the stages beneath have just learnt."""
        return self.show(observation)

    def blank_raw(self) -> dict[str, Array]:
        """A normaliser's `raw` for one step. From this call on, it keeps that up to date."""
        return {}

    def memory(self) -> dict[str, Array]:
        """What it holds of each instance. These very arrays are saved, and restored in place."""
        return {}

    def on_restore(self, observation: Nest, has_memory: bool) -> Nest:
        """The wrapped environment was put into a saved state, which may have held `memory`."""
        return self.show(observation)

    def learns(self, moments: Moments) -> bool:
        if self.frozen and not moments.count:
            warnings.warn(
                "This normaliser is frozen and has no statistics, so it changes nothing. Load a "
                "checkpoint into a Cell that holds it, or build it with share=.",
                stacklevel=1,
            )
        return not self.frozen


def rows_in(results: Transition, rows: Any) -> tuple[Any, Any]:
    """Two indices: the instances that took a step, and their rows in its results."""
    if "valid" in results.info:
        return results.info["env_id"][results.info["valid"]], results.info["valid"]
    return index_of(rows), ...


def index_of(rows: Any) -> Any:
    return ... if rows is None else np.asarray(rows)


def differs(first: Array, second: Array, batch_rank: int) -> Array:
    """For each instance, whether any of its values differ."""
    unequal = np.asarray(first != second)
    if not unequal.any():
        return np.zeros(first.shape[:batch_rank], bool)
    unequal &= (first == first) | (second == second)  # NaN is the same as NaN.
    return unequal.any(tuple(range(batch_rank, first.ndim)))


class StagePreview(Stage):
    """Shapes results as a stage would, and changes nothing in it."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    def on_reset(self, observation: Nest, rows: Any) -> Nest:
        return self._stage.show(observation)

    def on_reset_where(self, observation: Nest, mask: Any) -> Nest:
        return self._stage.show(observation)

    def on_step(self, results: Transition, rows: Any) -> Transition:
        shown = self._stage.show(results.observation)
        return results._replace(observation=shown, info=results.info | {"next_observation": shown})


class _Staged:
    def __init__(self, inner: Moves, stage: Stage) -> None:
        self._inner, self._stage = inner, stage

    def reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest:
        return self._stage.on_reset(self._inner.reset(ids, options), ids)

    def reset_where(self, mask: Any) -> Nest:
        return self._stage.on_reset_where(self._inner.reset_where(mask), np.asarray(mask, bool))

    def step_with_info(self, action: Nest, ids: Any = None) -> Transition:
        return self._stage.on_step(self._inner.step_with_info(action, ids), ids)

    def step(self, action: Nest, ids: Any = None) -> Step:
        return self.step_with_info(action, ids).without_info()

    def send(self, action: Nest, ids: Any = None) -> None:
        self._inner.send(action, ids)

    def recv(self) -> Transition:
        return self._stage.on_step(self._inner.recv(), None)


class StagedHost(_Staged):
    """A host with a stage after it. Together they are one operator."""

    def __init__(self, inner: Host, stage: Stage) -> None:
        super().__init__(inner, stage)
        self.preview = _Staged(inner.preview, StagePreview(stage))
