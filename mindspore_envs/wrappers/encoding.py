"""Wrappers that put what a policy needs into fixed tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.nests import Nest
from mindspore_envs.spaces.field import GymSpace
from mindspore_envs.spaces.info import declared_info
from mindspore_envs.spaces.layout import Layout, parts_of, repeated, space_of
from mindspore_envs.wrappers.atari import Env, Start, Step, Wrapper

Encoder = Callable[[Any], Nest]


class InfoToObservation(Wrapper):
    """A wrapper that adds keys of the info to the observation, such as an action mask.

    The result is a Dict. An observation that was not one goes under the key `"observation"`.

    Args:
        env: One Gymnasium instance.
        keys: Each key with its Gymnasium space, or with `int`, `float` or `bool`. Every reset and
            step must give them all.

    Raises:
        ValueError: The observation has one of the keys already. At a reset or a step, the info
            lacks one.

    Example:
        >>> keys = {"action_mask": spaces.MultiBinary(6)}
        >>> env = make("Taxi-v4", 2, wrappers=[lambda env: wrappers.InfoToObservation(env, keys)])
        >>> env.observation_space.shape
        {'observation': (2,), 'action_mask': (2, 6)}
    """

    def __init__(self, env: Env, keys: Mapping[str, Any]) -> None:
        super().__init__(env)
        added = declared_info(keys)
        self._layouts = {key: Layout(added[key], f"info[{key!r}]", False) for key in added}
        own = parts_of(env.observation_space)
        self._is_dict = isinstance(own, dict)
        parts = own if isinstance(own, dict) else {"observation": env.observation_space}
        if taken := parts.keys() & added.keys():
            raise ValueError(
                f"The observation already has the keys {sorted(taken)}. Leave them out of keys."
            )
        self.observation_space = space_of(parts | added)

    def _with_info(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        parts = dict(observation) if self._is_dict else {"observation": observation}
        for key, layout in self._layouts.items():
            if key not in info:
                raise ValueError(
                    f"InfoToObservation needs info[{key!r}], and got {list(info)}. Have every "
                    "reset and step give it, or leave it out of keys."
                )
            parts[key] = layout.join(layout.check_output(info[key]))
        return parts

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._with_info(observation, info), info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._with_info(observation, info), reward, terminated, truncated, info


class PadObservation(gymnasium.ObservationWrapper[Any, Any, Any]):
    """A wrapper that pads Sequence and Graph observations to fixed shapes, and adds masks.

    A Sequence becomes a dict of `values` and `mask`. A Graph becomes one of `nodes` and `node_mask`
    and, if it has edges, `edges`, `edge_links` and `edge_mask`. Each has a first axis as long as
    its limit. A mask is int8, and is 1 for a real item. Padding is the legal value nearest to zero.
    Such parts of a Dict or a Tuple are padded too.

    Args:
        env: One Gymnasium instance.
        max_length: The most items in a Sequence.
        max_nodes: The most nodes in a Graph.
        max_edges: The most edges in a Graph.

    Raises:
        ValueError: A limit that the space needs is missing. At a reset or a step, the observation
            is past a limit.

    Example:
        >>> class Queue(gymnasium.Env):
        ...     observation_space = spaces.Sequence(spaces.Discrete(9))
        ...     action_space = spaces.Discrete(2)
        ...
        ...     def reset(self, seed=None, options=None):
        ...         return (7, 8), {}
        >>> wrappers.PadObservation(Queue(), max_length=3).reset()[0]
        {'values': array([7, 8, 0]), 'mask': array([1, 1, 0], dtype=int8)}
    """

    def __init__(
        self,
        env: Env,
        max_length: int | None = None,
        max_nodes: int | None = None,
        max_edges: int | None = None,
    ) -> None:
        super().__init__(env)
        self._limits = {"max_length": max_length, "max_nodes": max_nodes, "max_edges": max_edges}
        self.observation_space, self._encode = self._plan(env.observation_space)

    def observation(self, observation: Any) -> Nest:
        return self._encode(observation)

    def _plan(self, space: GymSpace) -> tuple[GymSpace, Encoder]:
        if isinstance(space, spaces.Sequence):
            return self._plan_sequence(space)
        if isinstance(space, spaces.Graph):
            return self._plan_graph(space)
        parts = parts_of(space)
        if parts is None:
            return space, lambda value: value
        keys: Any = parts if isinstance(parts, dict) else range(len(parts))
        plans = {key: self._plan(parts[key]) for key in keys}

        def nested(values: list[Any]) -> Nest:
            return dict(zip(keys, values, strict=True)) if keys is parts else tuple(values)

        return space_of(nested([plan[0] for plan in plans.values()])), lambda value: nested(
            [plan[1](value[key]) for key, plan in plans.items()]
        )

    def _plan_sequence(self, space: spaces.Sequence) -> tuple[GymSpace, Encoder]:
        item_space, encode_item = self._plan(space.feature_space)
        items = self._padder(item_space, "max_length")

        def encode(value: Any) -> Nest:
            listed = iterate(space.stacked_feature_space, value) if space.stack else value
            return dict(zip(names, items.pad(list(map(encode_item, listed))), strict=True))

        names = ("values", "mask")
        return space_of(dict(zip(names, items.spaces, strict=True))), encode

    def _plan_graph(self, space: spaces.Graph) -> tuple[GymSpace, Encoder]:
        nodes = self._padder(space.node_space, "max_nodes")
        names, parts = ["nodes", "node_mask"], [*nodes.spaces]
        if space.edge_space is not None:
            edges = self._padder(space.edge_space, "max_edges")
            links = self._padder(spaces.MultiDiscrete([nodes.limit] * 2), "max_edges")
            names += ["edges", "edge_mask", "edge_links"]
            parts += [*edges.spaces, links.spaces[0]]

        def encode(graph: spaces.GraphInstance) -> Nest:
            values = [*nodes.pad(nodes.rows(graph.nodes))]
            if space.edge_space is not None:
                values += [
                    *edges.pad(edges.rows(graph.edges)),
                    links.pad(links.rows(graph.edge_links))[0],
                ]
            return dict(zip(names, values, strict=True))

        return space_of(dict(zip(names, parts, strict=True))), encode

    def _padder(self, space: GymSpace, limit_name: str) -> "_Padder":
        if self._limits[limit_name] is None:
            raise ValueError(
                f"PadObservation needs {limit_name} for {self.env.observation_space}. Pass "
                f"functools.partial(PadObservation, {limit_name}=...)."
            )
        return _Padder(space, limit_name, whole_number(limit_name, self._limits[limit_name]))


class _Padder:
    def __init__(self, space: GymSpace, limit_name: str, limit: int) -> None:
        self._space, self._limit_name, self.limit = space, limit_name, limit
        layout = Layout(space, "observation", narrow=False)
        self._filler = layout.map(lambda field: np.clip(field.dtype.type(0), field.low, field.high))
        self.spaces = repeated(space, limit), spaces.MultiBinary(limit)

    def rows(self, stacked: Any) -> list[Any]:
        return [] if stacked is None else list(iterate(self.spaces[0], stacked))

    def pad(self, items: Sequence[Any]) -> tuple[Nest, Nest]:
        if len(items) > self.limit:
            raise ValueError(
                f"The observation has {len(items)} items, and {self._limit_name} is {self.limit}. "
                "Raise that limit."
            )
        filled = [*items, *[self._filler] * (self.limit - len(items))]
        empty: Any = create_empty_array(self._space, self.limit)
        values = concatenate(self._space, filled, empty)
        return values, (np.arange(self.limit) < len(items)).astype(np.int8)
