"""Normalising observations, with statistics that go into checkpoints."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces
from mindspore import Tensor, ops

from mindspore_envs.bridge.tensors import as_tensor, as_variable
from mindspore_envs.cells.environment import Environment, has_final_observations
from mindspore_envs.cells.spaces.field_ops import leading_shape
from mindspore_envs.cells.spaces.space import (
    Path,
    Space,
    is_float,
    layout_of,
    leaves_of,
    map_fields,
    with_leaves,
)
from mindspore_envs.cells.wiring import fuses
from mindspore_envs.cells.wrappers.running_mean_std import (
    has_more_than,
    standardized,
    statistics_for,
)
from mindspore_envs.cells.wrappers.transform_wrapper import NormalizerWrapper, check_share
from mindspore_envs.cells.wrappers.wrapper import check_wrappable
from mindspore_envs.core.arguments import positive_number, whole_number
from mindspore_envs.core.nests import Nest
from mindspore_envs.spaces.agents import ACTION_MASK, ALIVE
from mindspore_envs.transforms.observations import Part, StandardizeObservations

_CLIP, _WARMUP = 10, 30


@fuses
class ObsNormEnv(NormalizerWrapper):
    """A wrapper cell that standardises each feature of the observations, and clips it.

    It keeps a running mean and variance. Each real observation counts once, final ones included,
    before it is standardised. The shapes stay the same, and the standardised parts are float32, or
    float64 if they were.

    Args:
        env: Any `Environment`.
        clip: The limit on a standardised value; 10 by default.
        warmup: Observations stay raw until more than this many were seen; 30 by default.
        keys: The parts of a nested observation to standardise. By default they are its float parts,
            except masks: those whose names end in the word `mask`, or have that word and bounds of
            0 and 1.
        share: Another `ObsNormEnv`, whose statistics this one uses, and whose `clip`, `warmup` and
            `keys` are the defaults. This one then starts frozen.
        name: The prefix of its Parameters, which are `<name>.count`, `.mean`, `.var`, `.missed` and
            `.settings`, or `<name>.<key>.count` and so on for a nested observation.

    Attributes:
        statistics: The `RunningMeanStd`; for a nested observation, a dict of them by dotted key.

    Raises:
        ValueError: The observation has no Box to standardise, `keys` names a part that is not one,
            or the statistics of `share` have other shapes.

    Example:
        >>> env = ObsNormEnv(make("Pendulum-v1", 64, seed=0))
        >>> observation = env.reset().asnumpy()
        >>> np.allclose(observation.mean(0), 0, atol=1e-4), np.allclose(observation.std(0), 1)
        (True, True)
        >>> ObsNormEnv(make("Pendulum-v1", 2), share=env).frozen
        True
    """

    clip: float
    warmup: int
    _taken: tuple[Path, ...]
    _shapes: dict[Path, Any]

    def __init__(
        self,
        env: Environment,
        clip: float | None = None,
        warmup: int | None = None,
        *,
        keys: Iterable[Any] | None = None,
        share: "ObsNormEnv | None" = None,
        name: str = "obs_norm",
    ) -> None:
        check_wrappable(self, env)
        check_share(ObsNormEnv, share, env)
        if clip is None:
            clip = _CLIP if share is None else share.clip
        if warmup is None:
            warmup = _WARMUP if share is None else share.warmup
        clip, warmup = positive_number("clip", clip), whole_number("warmup", warmup, least=0)
        leaves = leaves_of(env.observation_space)
        taken = share._taken if share is not None and keys is None else _taken_paths(leaves, keys)
        shapes = {path: leaves[path].feature_shape for path in taken if path in leaves}
        if share is not None and shapes != share._shapes:
            raise ValueError(f"share has statistics for {share._shapes}, and env has {shapes}.")
        settings = {"clip": clip, "warmup": warmup, "len(keys)": len(taken)}
        # Earlier releases left raw every part with these letters in its name.
        new = {path for path in taken if "mask" in str(path).lower()}
        names = {path: ".".join(map(str, (name, *path))) for path in taken}
        cells = {
            path: statistics_for(shapes[path], names[path], settings, path in new)
            if share is None
            else getattr(share, _attribute_for(share._taken.index(path)))
            for path in taken
        }
        space = with_leaves(
            env.observation_space, {path: _widened(leaves[path], clip) for path in taken}
        )
        own = leaves_of(space)
        alive = own.get((ALIVE,)) if env.agents else None
        per_agent = tuple(
            path for path in taken if alive is not None and own[path].batch_shape == alive.shape
        )
        indices = {path: index for index, path in enumerate(own)}
        fields = layout_of(env.observation_space, "observation")[0].fields
        parts = [
            Part(
                indices[path],
                fields[indices[path]],
                own[path].batch_shape,
                own[path].np_dtype,
                indices[ALIVE,] if path in per_agent else None,
                path in new,
            )
            for path in taken
        ]
        transform = StandardizeObservations(parts, clip, warmup, has_final_observations(env))
        super().__init__(env, transform, list(cells.values()), share is not None)
        self.observation_space, self.clip, self.warmup = space, clip, warmup
        self._taken, self._shapes, self._per_agent = taken, shapes, per_agent
        self._limits = tuple(Tensor(np.array(clip, own[path].np_dtype)) for path in taken)
        self._warmup_count = Tensor(np.array(warmup, np.float64))
        for index, cell in enumerate(cells.values()):
            setattr(self, _attribute_for(index), cell)
        by_key = {".".join(map(str, path)): cell for path, cell in cells.items()}
        object.__setattr__(self, "statistics", by_key.get("", by_key))

    def normalize(self, x: Nest) -> Nest:
        """Apply the present statistics to raw observations, without counting them.

        It works in a graph, and needs no host call, so it exports to MindIR.

        Args:
            x: An observation of the wrapped environment, with any leading axes.

        Returns:
            The observation as this environment would show it: the same shapes, in the dtypes of
            `observation_space`.

        Raises:
            ValueError: `x` does not end in the observation's feature shape.

        Example:
            >>> env = ObsNormEnv(make("Pendulum-v1", 64, seed=0), clip=5)
            >>> _ = env.reset()
            >>> env.normalize(Tensor([100.0, -100.0, 100.0])).tolist()
            [5.0, -5.0, 5.0]
        """

        def normalized(leaf: Space, value: Any, path: Path) -> Tensor:
            return self._normalized(leaf, value, path, x)

        return as_variable(map_fields(normalized, self.observation_space, x))

    def _normalized(self, space: Space, x: Any, path: Path, whole: Nest) -> Tensor:
        index = _index_of(path, self._taken)
        x = as_tensor(x)
        if index < 0:
            return x
        leading_shape(x.shape, space.feature_shape)
        statistics = getattr(self, _attribute_for(index))
        standard, limit = standardized(statistics, x, space.ms_dtype), self._limits[index]
        standard = ops.minimum(ops.maximum(standard, -limit), limit)
        if _index_of(path, self._per_agent) >= 0:
            alive = whole[ALIVE]
            is_real = ops.logical_or(alive, (x != 0).reshape(alive.shape + (-1,)).any(-1))
            row_shape = alive.shape + (1,) * len(space.feature_shape)
            standard = standard * is_real.astype(space.ms_dtype).reshape(row_shape)
        is_warm = ops.broadcast_to(has_more_than(statistics, self._warmup_count), x.shape)
        return ops.select(is_warm, standard, x.astype(space.ms_dtype))


@ops.constexpr
def _index_of(path: tuple[Any, ...], paths: tuple[Any, ...]) -> int:
    return paths.index(path) if path in paths else -1


@ops.constexpr
def _attribute_for(index: int) -> str:
    return f"_statistics_{index}"


def _widened(leaf: Space, clip: float) -> spaces.Box:
    """Return the leaf's Box, with bounds that hold raw values as well as standardised ones."""
    dtype: Any = np.float64 if leaf.np_dtype == np.float64 else np.float32
    low, high = (bound.astype(dtype) for bound in leaf.boundary)
    limit = np.full(low.shape, clip, dtype)
    return spaces.Box(
        np.asarray(np.minimum(low, -limit)), np.asarray(np.maximum(high, limit)), dtype=dtype
    )


def _is_mask(path: Path, leaf: Space) -> bool:
    """Whether a part of the observation is a mask, judging by its name and its bounds.

    `padding_mask` is one, and `unmasked_speed` is not. `mask_size` is if it lies in [0, 1].
    """
    low, high = leaf.boundary
    is_flags = bool((low == 0).all() and (high == 1).all())
    for key in path:
        words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(key))]
        if words[-1:] in (["mask"], ["masks"]):
            return True
        if is_flags and any(word.endswith(("mask", "masks")) for word in words):
            return True
    return False


def _taken_paths(leaves: dict[Path, Space], keys: Any) -> tuple[Any, ...]:
    able = [
        path
        for path, leaf in leaves.items()
        if not leaf.is_discrete and leaf.np_dtype != np.bool_ and ACTION_MASK not in path
    ]
    if keys is None:
        floats = [path for path in able if not path or is_float(leaves[path])]
        taken = [path for path in floats if not _is_mask(path, leaves[path])]
    else:
        keys = [keys] if isinstance(keys, (str, int)) else list(keys)
        able = [path for path in able if path and not _is_mask(path[1:], leaves[path])]
        choices = list(dict.fromkeys(path[0] for path in able))
        if any(key not in choices for key in keys):
            raise ValueError(
                f"keys may name {choices}, the Box parts other than {ACTION_MASK}; got {keys}."
            )
        taken = [path for path in able if path[0] in keys]
    if not taken:
        raise ValueError("ObsNormEnv found nothing to normalise: it needs a Box, or keys= for one.")
    return tuple(taken)
