"""A MindSpore view of a Gymnasium space."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from mindspore_envs.bridge.copying import CopiesDeeply
from mindspore_envs.bridge.function import HostFunction
from mindspore_envs.bridge.outline import concatenated, literal
from mindspore_envs.bridge.runtime import outside_graphs
from mindspore_envs.bridge.tensors import MS_DTYPES, as_tensor, as_variable, to_numpy
from mindspore_envs.cells.spaces.field_ops import FieldOps
from mindspore_envs.core import stored
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.describing import facts_of_fields
from mindspore_envs.core.nests import Array, Nest, map_leaves
from mindspore_envs.core.seeds import derived_seed
from mindspore_envs.spaces.agent_axis import one_agents
from mindspore_envs.spaces.field import Field, GymSpace, Shape
from mindspore_envs.spaces.layout import Layout, parts_of, space_of
from mindspore_envs.spaces.sampler import Sampler

# The keys that lead to a leaf of a nested space.
Path = tuple[Any, ...]


@ms.jit_class
class Space(CopiesDeeply):
    """The shapes, dtypes and bounds of a Gymnasium space, with a batch shape in front.

    It takes Box, Discrete, MultiDiscrete and MultiBinary, and Dict and Tuple of them. For a nested
    space, `shape`, `feature_shape`, the dtypes and each end of `boundary` are nests too, and
    `space[key]` is the Space of a part. `sample`, `flatten`, `scale` and `clip` also work in a
    graph.

    Args:
        gymnasium_space: The space of one row.
        batch_shape: The leading axes.
        narrow: Whether to present float64 as float32, and int64 as int32 where the bounds fit.

    Attributes:
        shape: `batch_shape + feature_shape`.
        feature_shape: The shape of one row.
        batch_shape: The leading axes.
        size: The width of `flatten`'s result, and so of a network's input.
        num_values: The width of a policy head: `n` for Discrete, the sum of `nvec` for
            MultiDiscrete, the number of elements for Box and MultiBinary, and the sum over a nested
            space's parts.
        is_discrete: Whether no part is a Box.
        np_dtype: The NumPy dtype of the values.
        ms_dtype: The MindSpore dtype of the values.
        boundary: `(low, high)` as NumPy arrays of `feature_shape`, both inclusive.
        gymnasium: The underlying space.

    Raises:
        TypeError: The space has no fixed shape, or is not a Gymnasium space.

    Example:
        >>> parts = {"place": spaces.Box(-1, 1, (2,)), "tool": spaces.Discrete(3)}
        >>> space = Space(spaces.Dict(parts), batch_shape=(8,))
        >>> space.shape, space.size
        ({'place': (8, 2), 'tool': (8,)}, 5)
        >>> space["tool"].ms_dtype
        mindspore.int32
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> "Space":
        # Here, since MindSpore RL's other arguments would not get as far as `__init__`.
        if "feature_shape" in kwargs or (args and isinstance(args[0], (tuple, list, int))):
            raise TypeError(
                "Space takes a Gymnasium space, not a shape. Write Space(Box(low, high, shape, "
                "dtype), batch_shape) or Space(Discrete(n), batch_shape), with Box and Discrete "
                "from gymnasium.spaces."
            )
        return super().__new__(cls)

    def __init__(
        self, gymnasium_space: GymSpace, batch_shape: Iterable[int] = (), *, narrow: bool = True
    ) -> None:
        lengths = batch_shape if isinstance(batch_shape, Iterable) else (batch_shape,)
        self.batch_shape = tuple(whole_number("batch_shape", length) for length in lengths)
        self.gymnasium = gymnasium_space
        self._narrow = narrow
        layout = Layout(gymnasium_space, "space", narrow)
        parts = parts_of(gymnasium_space)
        if parts is None:
            self._describe_field(layout)
        else:
            self._describe_parts(
                map_leaves(lambda part: Space(part, self.batch_shape, narrow=narrow), parts)
            )

    def _describe_field(self, layout: Layout) -> None:
        self._field = field = layout.fields[0]
        self._keys: tuple[Any, ...] = ()
        self._parts: tuple[Space, ...] = ()
        self._is_dict = False
        self._ops = FieldOps(field)
        self.feature_shape: Nest = field.shape
        self.shape: Nest = self.batch_shape + field.shape
        self.np_dtype: Nest = field.dtype
        self.ms_dtype: Nest = MS_DTYPES[field.dtype]
        self.boundary: tuple[Nest, Nest] = (field.low, field.high)
        self.is_discrete = field.is_discrete
        self.size = self.num_values = field.width
        self._sampler = Sampler(field, self.batch_shape)
        self._sample = HostFunction(self._sampler.sample, self._sampler.preview)

    def _describe_parts(self, parts: Nest) -> None:
        self._is_dict = isinstance(parts, dict)
        self._keys = tuple(parts if self._is_dict else range(len(parts)))
        self._parts = tuple(parts[key] for key in self._keys)
        for name in ("feature_shape", "shape", "np_dtype", "ms_dtype"):
            setattr(self, name, self._nest_of(tuple(getattr(part, name) for part in self._parts)))
        lows, highs = zip(*(part.boundary for part in self._parts), strict=True)
        self.boundary = (self._nest_of(lows), self._nest_of(highs))
        self.is_discrete = all(part.is_discrete for part in self._parts)
        self.size = self.num_values = sum(part.size for part in self._parts)
        # Where only some parts have an agent axis, its length: `flatten` gives each agent the rest.
        longest = max((leaf.batch_shape for leaf in leaves_of(self).values()), key=len)
        self._agents = longest[-1] if len(longest) > len(self.batch_shape) else 0

    def _nest_of(self, values: tuple[Nest, ...]) -> Nest:
        if self._is_dict:
            return {literal(self._keys[index]).value: values[index] for index in range(len(values))}
        return values

    def __getitem__(self, key: str | int) -> "Space":
        return self._parts[_position(self._keys, key)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and all(
            getattr(self, name) == getattr(other, name)
            for name in ("gymnasium", "shape", "np_dtype")
        )

    def __hash__(self) -> int:
        return hash((self.batch_shape, self.size))

    def __repr__(self) -> str:
        return f"Space({self.gymnasium}, batch_shape={self.batch_shape})"

    @outside_graphs
    def seed(self, seed: int | None = None) -> None:
        """Restart the stream that `sample` draws from, also in graphs that are compiled already.

        Args:
            seed: An integer from 0, or `None` for a fresh seed.

        Example:
            >>> space = Space(spaces.Discrete(1000), (3,))
            >>> space.seed(0)
            >>> first = space.sample().tolist()
            >>> space.seed(0)
            >>> space.sample().tolist() == first
            True
        """
        seed = None if seed is None else whole_number("seed", seed, least=0)
        if not self._parts:
            self._sampler.seed(seed)
        for index, part in enumerate(self._parts):
            part.seed(None if seed is None else derived_seed(seed, index))

    @outside_graphs
    def get_state(self) -> dict[str, Array]:
        """Save where the stream of `sample` stands.

        Returns:
            A dict of NumPy arrays, to store with `numpy.savez(path, **state)`.

        Example:
            >>> np.savez("space.npz", **Space(spaces.Discrete(5)).get_state())
        """
        return self._headers()[0] | self._streams()

    @outside_graphs
    def set_state(self, state: Any) -> None:
        """Restore the stream of `sample` to where `get_state` found it.

        Args:
            state: The dict that `get_state` gave, or the path of its `.npz` file.

        Raises:
            ValueError: The state is damaged, or comes from another space.

        Example:
            >>> space = Space(spaces.Discrete(1000), (3,))
            >>> state, first = space.get_state(), space.sample().tolist()
            >>> space.set_state(state)
            >>> space.sample().tolist() == first
            True
        """
        header, earlier = self._headers()
        streams = stored.read(state, header, self._streams(), earlier)
        for leaf, words in zip(leaves_of(self).values(), streams.values(), strict=True):
            leaf._sampler.set_state(words)

    def _headers(self) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return the header of a saved state in today's format, and in format 1."""
        facts = stored.header(space=str(self.shape))
        fields = Layout(self.gymnasium, "values", self._narrow).fields
        return stored.with_setup(facts, facts_of_fields("sampled", fields)), facts

    def _streams(self) -> dict[str, Array]:
        parts = enumerate(leaves_of(self).values())
        return {f"stream.{index}": leaf._sampler.get_state() for index, leaf in parts}

    def sample(self, mask: Nest = None) -> Nest:
        """Draw a random value for each row. The draws are fresh at every call, in a graph too.

        Args:
            mask: For a discrete space, flags of shape `batch_shape + (num_values,)` that say what
                may be drawn. For a nested space, a nest of such masks and `None`.

        Returns:
            A tensor of `shape` and `ms_dtype`, or a nest of them, which `step` takes as it is.

        Raises:
            ValueError: The mask has another shape, or is given for a Box.

        Example:
            >>> space = Space(spaces.Discrete(3), (2,))
            >>> space.sample([[0, 0, 1], [0, 1, 0]]).tolist()
            [2, 1]
        """
        return as_variable(map_fields(_sampled, self, mask))

    def contains(self, x: Nest) -> bool:
        """Say whether a value lies in the space. It works only outside compiled functions.

        Args:
            x: A tensor, an array or a list, or a nest of those.

        Returns:
            `True` if `x` has the space's structure and `shape`, and every row is within the bounds.

        Example:
            >>> space = Space(spaces.Discrete(3), (2,))
            >>> space.contains([0, 2]), space.contains([0, 3]), space.contains(0)
            (True, False, False)
        """
        layout, batch_shapes = layout_of(self, "x")
        try:
            parts = zip(
                layout.fields, layout.split(map_leaves(to_numpy, x)), batch_shapes, strict=True
            )
            arrays = [
                field.cast(field.check_form(part, batch_shape))
                for field, part, batch_shape in parts
            ]
        except (ValueError, TypeError):
            return False
        # The bounds are narrowed as the values are, so a value on a float64 bound stays inside.
        return all(
            bool(np.all((array >= field.low) & (array <= field.high)))
            for field, array in zip(layout.fields, arrays, strict=True)
        )

    def flatten(self, x: Nest) -> Tensor:
        """Turn each row of a value into one vector, for a network's input.

        Discrete and MultiDiscrete values become one-hot, and nested parts are joined in the space's
        order.

        Args:
            x: A tensor of shape `(..., *feature_shape)`, with any leading axes, or a nest of them.

        Returns:
            A float32 tensor of shape `(..., size)`.

        Raises:
            ValueError: `x` does not end in `feature_shape`.

        Example:
            >>> space = Space(spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 9, (1,))]))
            >>> space.flatten((Tensor(2), Tensor([7.0]))).tolist()
            [0.0, 0.0, 1.0, 7.0]
        """
        if not self._parts:
            return self._ops.flatten(x)

        def flattened(leaf: Space, value: Any, path: Path) -> Tensor:
            vector = leaf._ops.flatten(value)
            if self._agents and leaf.batch_shape == self.batch_shape:
                shape = vector.shape[:-1] + (self._agents, vector.shape[-1])
                return vector.expand_dims(-2).broadcast_to(shape)
            return vector

        return ops.cat(each_field(flattened, self, x), -1)

    def scale(self, x: Nest) -> Nest:
        """Map [-1, 1] linearly onto the bounds. It rounds for an integer space, and does not clip.

        Args:
            x: A tensor of shape `(..., *feature_shape)`, with any leading axes, or a nest of them.

        Returns:
            A tensor of the same shape in `ms_dtype`, or a nest of them.

        Raises:
            ValueError: The space is unbounded, or `x` does not end in `feature_shape`.

        Example:
            >>> Space(spaces.Box(0, 10, (3,))).scale(Tensor([-1.0, 0.0, 1.0])).tolist()
            [0.0, 5.0, 10.0]
        """
        return map_fields(_scaled, self, x)

    def clip(self, x: Nest) -> Nest:
        """Move each value to the nearest one within the bounds.

        Args:
            x: A tensor of shape `(..., *feature_shape)`, with any leading axes, or a nest of them.

        Returns:
            A tensor of the same shape in `ms_dtype`, or a nest of them.

        Raises:
            ValueError: `x` does not end in `feature_shape`.

        Example:
            >>> Space(spaces.Box(0, 10, (3,))).clip(Tensor([-2.0, 5.0, 12.0])).tolist()
            [0.0, 5.0, 10.0]
        """
        return map_fields(_clipped, self, x)


# The functions below are the library's own view of a Space. These first ones work in a graph.


def map_fields(function: Callable[..., Nest], space: Space, x: Nest) -> Nest:
    """Return the nest of `function(leaf_space, value, path)` for each leaf, in the space's order.

    Parts of `x` are found by name. Where `x` is `None`, so is each value.
    """
    return _map_from((), function, space, x, True)[0]


def each_field(function: Callable[..., Nest], space: Space, x: Nest) -> tuple[Nest, ...]:
    """Return the leaves of `map_fields` as a flat tuple.

    It builds no dict, which MindSpore cannot differentiate in a graph that also returns one.
    """
    return _map_from((), function, space, x, False)


# Apart, because the compiler mishandles a default argument of a recursive function.
def _map_from(
    path: Path, function: Callable[..., Nest], space: Space, x: Nest, nests: bool
) -> tuple[Nest, ...]:
    if not space._parts:
        return (function(space, x, path),)
    results: tuple[Nest, ...] = ()
    for index in range(len(space._parts)):
        key = space._keys[index]
        part = None if x is None else x[key]
        found = _map_from(path + (key,), function, space._parts[index], part, nests)
        results = concatenated(results, found)
    return (space._nest_of(results),) if nests else results


def in_order(space: Space, observation: Nest) -> Nest:
    """Check an observation's shapes, and return it in the space's order and dtypes."""
    return map_fields(_checked, space, observation)


def is_float(leaf: Space) -> bool:
    return leaf._ops.is_float


def _checked(leaf: Space, x: Any, path: Path) -> Tensor:
    x = as_tensor(x)
    _check_shape(x.shape, leaf.shape)
    return x.astype(leaf.ms_dtype)


def _sampled(leaf: Space, mask: Any, path: Path) -> Tensor:
    return leaf._sample(mask)


def _scaled(leaf: Space, x: Any, path: Path) -> Tensor:
    return leaf._ops.scale(x)


def _clipped(leaf: Space, x: Any, path: Path) -> Tensor:
    return leaf._ops.clip(x)


def parts_in(space: Space) -> Nest:
    """Return a dict or tuple of the space's parts, which is empty if it is not nested."""
    return space._nest_of(space._parts)


def of_parts(parts: Nest, batch_shape: Shape) -> Space:
    """Build a nested Space from Spaces, which may differ in their batch shapes."""
    space = Space.__new__(Space)
    space.batch_shape = batch_shape
    space.gymnasium = space_of(map_leaves(lambda part: part.gymnasium, parts))
    space._describe_parts(parts)
    space._narrow = all(part._narrow for part in space._parts)
    return space


def leaves_of(space: Space) -> dict[Path, Space]:
    """Return the parts that are not nested, in order, each under the keys that lead to it."""
    if not space._parts:
        return {(): space}
    parts = zip(space._keys, space._parts, strict=True)
    return {(key, *path): leaf for key, part in parts for path, leaf in leaves_of(part).items()}


def with_leaves(space: Space, replacements: Mapping[Path, GymSpace], path: Path = ()) -> Space:
    """Return a copy of the space in which the leaves at the given paths are replaced."""
    if space._parts:
        parts = [with_leaves(space[key], replacements, (*path, key)) for key in space._keys]
        return of_parts(space._nest_of(tuple(parts)), space.batch_shape)
    if path not in replacements:
        return space
    return Space(replacements[path], space.batch_shape, narrow=space._narrow)


def layout_of(space: Space, name: str) -> tuple[Layout, list[Shape]]:
    """Return the `Layout` of one row, which errors call `name`, and each field's batch shape."""
    batch_shapes = [leaf.batch_shape for leaf in leaves_of(space).values()]
    return Layout(space.gymnasium, name, space._narrow), batch_shapes


def is_narrow(space: Space) -> bool:
    return space._narrow


def field_of(leaf: Space) -> Field:
    return leaf._field


def split_by_agent(leaf: Space) -> Space:
    """Return a Space of the same values, whose first feature axis counts in the batch shape."""
    batch_shape = (*leaf.batch_shape, leaf.feature_shape[0])
    view = Space(one_agents(leaf._field), batch_shape, narrow=leaf._narrow)
    view._sampler.whole = leaf._sampler  # A smaller agent is then never drawn another's action.
    return view


def before_split(leaf: Space) -> GymSpace | None:
    """Return the space of all agents together if `split_by_agent` made this leaf, else `None`."""
    return leaf._sampler.whole.space if leaf._sampler.whole else None


@ops.constexpr
def _position(keys: tuple[Any, ...], key: Any) -> int:
    if key not in keys:
        kind = IndexError if isinstance(key, int) and keys[:1] == (0,) else KeyError
        raise kind(f"This space has no part {key!r}. Its parts are {list(keys)}.")
    return keys.index(key)


@ops.constexpr(check=False)
def _check_shape(shape: Shape, expected: Shape) -> bool:
    if tuple(shape) != expected:
        raise ValueError(
            f"observation must have shape {expected}, got {shape}. Take it from reset."
        )
    return True
