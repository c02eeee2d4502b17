"""Normalising observations and rewards, with statistics that go into checkpoints."""

from collections.abc import Iterable
from typing import Any

import mindspore as ms
import numpy as np
from gymnasium import spaces
from mindspore import Tensor, ops

from mindspore_envs.bridge.function import as_variable
from mindspore_envs.bridge.outline import joined
from mindspore_envs.cells.environment import Environment
from mindspore_envs.cells.running_mean_std import RunningMeanStd
from mindspore_envs.cells.space import Space, _as_tensor, _leading_shape
from mindspore_envs.cells.stage_wrapper import Normalizer
from mindspore_envs.core.arguments import positive_number, whole_number
from mindspore_envs.core.nests import Nest
from mindspore_envs.host.observation_stage import ObservationStage, Part
from mindspore_envs.host.reward_stage import RewardStage


class ObsNormEnv(Normalizer):
    """Standardises each feature of the observations by running statistics, and clips it.

    Each real observation counts once, final ones included, before it is standardised.

    Args:
        env: Any `Environment`.
        clip: The limit on a standardised value.
        warmup: Observations stay raw until more than this many were seen.
        keys: The parts of a nested observation to take. By default its float parts, except masks.
        share: Another `ObsNormEnv`, whose statistics this one uses. It then starts frozen.
        name: The Parameters are `<name>.count`, `.mean` and `.var`, or `<name>.<key>.count` and so
            on for a nested observation.

    Attributes:
        statistics: The `RunningMeanStd`; for a nested observation, a dict of them by dotted key.
    """

    def __init__(
        self,
        env: Environment,
        clip: float = 10,
        warmup: int = 30,
        *,
        keys: Iterable[Any] | None = None,
        share: "ObsNormEnv | None" = None,
        name: str = "obs_norm",
    ) -> None:
        super().__init__(env)
        self.clip = positive_number("clip", clip)
        self.warmup = whole_number("warmup", warmup, least=0)
        self._limit = Tensor(self.clip, ms.float64)
        leaves = env.observation_space._leaves()
        share = self._shared_from(share)
        taken = share._taken if share is not None and keys is None else _taken_paths(leaves, keys)
        shapes = {path: leaves[path].feature_shape for path in taken if path in leaves}
        if share is not None and shapes != share._shapes:
            raise ValueError(f"share has statistics for {share._shapes}, and env has {shapes}.")
        self._taken, self._shapes = taken, shapes
        cells = [
            RunningMeanStd(shapes[path], ".".join(map(str, (name, *path))))
            if share is None
            else getattr(share, f"_statistics_{index}")
            for index, path in enumerate(taken)
        ]
        for index, cell in enumerate(cells):
            setattr(self, f"_statistics_{index}", cell)
        by_key = {".".join(map(str, path)): cell for path, cell in zip(taken, cells, strict=True)}
        object.__setattr__(self, "statistics", by_key.get("", by_key))
        self.observation_space = env.observation_space._with_leaves(
            self._widened(leaf) if path in taken else None for path, leaf in leaves.items()
        )
        own = self.observation_space._leaves()
        has_agents = bool(env.agents) and ("alive",) in leaves
        self._per_agent = tuple(
            path for path in taken if has_agents and own[path].batch_shape == own["alive",].shape
        )
        parts = [
            Part(
                list(leaves).index(path), cell._moments, own[path].np_dtype, path in self._per_agent
            )
            for path, cell in zip(taken, cells, strict=True)
        ]
        layout = env.observation_space._whole("observation")[0]
        stage = ObservationStage(layout, parts, self.clip, self.warmup, env._has_final_observations)
        self._use(stage, share is not None)

    def _widened(self, leaf: Space) -> spaces.Box:
        """Room for raw values as well as standardised ones."""
        dtype: Any = np.float64 if leaf.np_dtype == np.float64 else np.float32
        low, high = (bound.astype(dtype) for bound in leaf.boundary)
        limit = np.full(low.shape, self.clip, dtype)
        return spaces.Box(
            np.asarray(np.minimum(low, -limit)), np.asarray(np.maximum(high, limit)), dtype=dtype
        )

    def normalize(self, x: Nest) -> Nest:
        """Apply the statistics to raw observations with any leading axes, and count nothing.

        It works in a graph. While frozen it needs no host call, so it exports to MindIR.
        """
        return as_variable(self._normalized(self.observation_space, x, (), x))

    def _normalized(self, space: Space, x: Nest, path: tuple[Any, ...], whole: Nest) -> Nest:
        if space._parts:
            parts: tuple[Nest, ...] = ()
            for index in range(len(space._parts)):
                key = space._keys[index]
                parts = joined(
                    parts, (self._normalized(space._parts[index], x[key], path + (key,), whole),)
                )
            return space._joined(parts)
        index = _place_of(path, self._taken)
        if index < 0:
            return x
        x = _as_tensor(x)
        _leading_shape(x.shape, space.feature_shape)
        statistics = getattr(self, _attribute_for(index))
        count, standard = statistics._standardized(x, self._is_frozen)
        standard = ops.minimum(ops.maximum(standard, -self._limit), self._limit)
        if _place_of(path, self._per_agent) >= 0:
            alive = whole["alive"]
            is_real = ops.logical_or(alive, (x != 0).reshape(alive.shape + (-1,)).any(-1))
            row_shape = alive.shape + (1,) * len(space.feature_shape)
            standard = standard * is_real.astype(ms.float64).reshape(row_shape)
        is_warm = ops.broadcast_to(count > self.warmup, x.shape)
        return ops.select(is_warm, standard.astype(space.ms_dtype), x.astype(space.ms_dtype))


@ops.constexpr
def _place_of(path: tuple[Any, ...], paths: tuple[Any, ...]) -> int:
    return paths.index(path) if path in paths else -1


@ops.constexpr
def _attribute_for(index: int) -> str:
    return f"_statistics_{index}"


def _taken_paths(leaves: dict[tuple[Any, ...], Space], keys: Any) -> tuple[Any, ...]:
    able = [
        path
        for path, leaf in leaves.items()
        if not leaf.is_discrete and leaf.np_dtype != np.bool_ and "mask" not in str(path).lower()
    ]
    if keys is None:
        taken = [path for path in able if not path or leaves[path]._is_float]
    else:
        keys = [keys] if isinstance(keys, (str, int)) else list(keys)
        choices = list(dict.fromkeys(path[0] for path in able if path))
        if any(key not in choices for key in keys):
            raise ValueError(
                f"keys may name {choices}, the Box parts that are not masks; got {keys}."
            )
        taken = [path for path in able if path and path[0] in keys]
    if not taken:
        raise ValueError("ObsNormEnv found nothing to normalise: it needs a Box, or keys= for one.")
    return tuple(taken)


class RewardNormEnv(Normalizer):
    """Divides rewards by the running standard deviation of the discounted return.

    Rewards stay raw until returns have differed. `info["episode_return"]` always stays raw.

    Args:
        env: Any `Environment`.
        discount: The discount of that return, which the end of an episode or a reset clears.
        share: Another `RewardNormEnv`, whose statistics this one uses. It then starts frozen.
        name: The Parameters are `<name>.count`, `.mean` and `.var`.

    Attributes:
        statistics: The `RunningMeanStd` of the discounted return.
    """

    def __init__(
        self,
        env: Environment,
        discount: float = 0.99,
        *,
        share: "RewardNormEnv | None" = None,
        name: str = "reward_norm",
    ) -> None:
        super().__init__(env)
        if not 0 <= discount <= 1:
            raise ValueError(f"discount must lie between 0 and 1, got {discount}.")
        shape, share = env.reward_space.feature_shape, self._shared_from(share)
        self.statistics = RunningMeanStd(shape, name) if share is None else share.statistics
        if self.statistics.shape != shape:
            raise ValueError(
                f"share has rewards of shape {self.statistics.shape}, and env {shape}."
            )
        stage = RewardStage(self.statistics._moments, env.reward_space.shape, discount)
        self._use(stage, share is not None)
