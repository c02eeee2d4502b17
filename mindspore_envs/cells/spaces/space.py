"""A MindSpore view of a Gymnasium space."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from mindspore_envs.bridge.copying import CopiesDeeply
from mindspore_envs.bridge.function import HostFunction
from mindspore_envs.bridge.outline import as_key, concatenated, tensors_of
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

    Box, Discrete, MultiDiscrete, MultiBinary, and Dict and Tuple of them. For a nested space,
    `shape`, `feature_shape`, the dtypes and each end of `boundary` are nests too, and `space[key]`
    is a part.

    Args:
        gymnasium_space: The space of one row.
        batch_shape: The leading axes.
        narrow: Present float64 as float32, and int64 as int32 where the bounds fit.

    Attributes:
        shape: `batch_shape + feature_shape`.
        feature_shape: The shape of one row.
        batch_shape: The leading axes.
        size: The width of `flatten`'s result.
        num_values: The width of a policy head: `n` for Discrete, the sum of `nvec` for
            MultiDiscrete, the element count for Box and MultiBinary, the sum over nested parts.
        is_discrete: Whether no part is a Box.
        np_dtype: The NumPy dtype of the values.
        ms_dtype: The MindSpore dtype of the values.
        boundary: `(low, high)` as NumPy arrays, both inclusive.
        gymnasium: The underlying space.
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
            return {as_key(self._keys[index]): values[index] for index in range(len(values))}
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
        """Restart the stream that `sample` draws from, in graphs already compiled too."""
        seed = None if seed is None else whole_number("seed", seed, least=0)
        if not self._parts:
            self._sampler.seed(seed)
        for index, part in enumerate(self._parts):
            part.seed(None if seed is None else derived_seed(seed, index))

    @outside_graphs
    def get_state(self) -> dict[str, Array]:
        """Where the stream of `sample` stands, as a dict for `numpy.savez`."""
        return self._headers()[0] | self._streams()

    @outside_graphs
    def set_state(self, state: Any) -> None:
        """Restore what `get_state` gave, or its `.npz` file."""
        header, earlier = self._headers()
        streams = stored.read(state, header, self._streams(), earlier)
        for leaf, words in zip(leaves_of(self).values(), streams.values(), strict=True):
            leaf._sampler.set_state(words)

    def _headers(self) -> tuple[dict[str, Array], dict[str, Array]]:
        """Of today's format, and of format 1."""
        facts = stored.header(space=str(self.shape))
        fields = Layout(self.gymnasium, "values", self._narrow).fields
        return stored.with_setup(facts, facts_of_fields("sampled", fields)), facts

    def _streams(self) -> dict[str, Array]:
        parts = enumerate(leaves_of(self).values())
        return {f"stream.{index}": leaf._sampler.get_state() for index, leaf in parts}

    def sample(self, mask: Nest = None) -> Nest:
        """Tensors that `step` takes as they are; fresh at every call, in a graph too.

        Args:
            mask: For a discrete space, flags of shape `batch_shape + (num_values,)` that say what
                may be drawn. For a nested space, a nest of those and `None`.
        """
        return as_variable(map_fields(_sampled, self, mask))

    def contains(self, x: Nest) -> bool:
        """Whether `x` has this space's shape and every row lies in it. From Python only."""
        layout, leads = layout_of(self, "x")
        try:
            parts = zip(layout.fields, layout.split(map_leaves(to_numpy, x)), leads, strict=True)
            arrays = [field.cast(field.check_form(part, lead)) for field, part, lead in parts]
        except (ValueError, TypeError):
            return False
        # The bounds are narrowed as the values are, so a value on a float64 bound stays inside.
        return all(
            bool(np.all((array >= field.low) & (array <= field.high)))
            for field, array in zip(layout.fields, arrays, strict=True)
        )

    def flatten(self, x: Nest) -> Tensor:
        """A float32 vector of width `size` for each row, whatever the leading axes of `x`.

        Discrete and MultiDiscrete values are one-hot, and nested parts are joined in order.
        """
        if not self._parts:
            return self._ops.flatten(x)

        def flattened(leaf: Space, value: Any, path: Path) -> Tensor:
            vector = leaf._ops.flatten(value)
            if self._agents and leaf.batch_shape == self.batch_shape:
                shape = vector.shape[:-1] + (self._agents, vector.shape[-1])
                return vector.expand_dims(-2).broadcast_to(shape)
            return vector

        return ops.cat(tensors_of(map_fields(flattened, self, x)), -1)

    def scale(self, x: Nest) -> Nest:
        """Map [-1, 1] linearly onto the bounds, rounding for an integer space. It does not clip."""
        return map_fields(_scaled, self, x)

    def clip(self, x: Nest) -> Nest:
        """Move each value to the nearest one within the bounds, in the space's dtype."""
        return map_fields(_clipped, self, x)


# The functions below are the library's own view of a Space. These first ones work in a graph.


def map_fields(function: Callable[..., Nest], space: Space, x: Nest) -> Nest:
    """The nest of `function(leaf_space, value, path)`, in the space's order.

    Parts of `x` are found by name. Where `x` is `None`, so is each value.
    """
    return _map_from((), function, space, x)


# Apart, because the compiler mishandles a default argument of a recursive function.
def _map_from(path: Path, function: Callable[..., Nest], space: Space, x: Nest) -> Nest:
    if not space._parts:
        return function(space, x, path)
    results: tuple[Nest, ...] = ()
    for index in range(len(space._parts)):
        key = space._keys[index]
        part = None if x is None else x[key]
        result = _map_from(path + (key,), function, space._parts[index], part)
        results = concatenated(results, (result,))
    return space._nest_of(results)


def in_order(space: Space, observation: Nest) -> Nest:
    """The observation in the space's order and dtypes, after a check of its shapes."""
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
    """A dict or tuple of its parts; empty for a space that is not nested."""
    return space._nest_of(space._parts)


def of_parts(parts: Nest, batch_shape: Shape) -> Space:
    """A nested space whose parts are built already, and may differ in their batch shapes."""
    space = Space.__new__(Space)
    space.batch_shape = batch_shape
    space.gymnasium = space_of(map_leaves(lambda part: part.gymnasium, parts))
    space._describe_parts(parts)
    space._narrow = all(part._narrow for part in space._parts)
    return space


def leaves_of(space: Space) -> dict[Path, Space]:
    """The parts that have no parts, in order, by the keys that lead to them."""
    if not space._parts:
        return {(): space}
    parts = zip(space._keys, space._parts, strict=True)
    return {(key, *path): leaf for key, part in parts for path, leaf in leaves_of(part).items()}


def with_leaves(space: Space, replacements: Mapping[Path, GymSpace], path: Path = ()) -> Space:
    """A copy in which some leaves have new spaces."""
    if space._parts:
        parts = [with_leaves(space[key], replacements, (*path, key)) for key in space._keys]
        return of_parts(space._nest_of(tuple(parts)), space.batch_shape)
    if path not in replacements:
        return space
    return Space(replacements[path], space.batch_shape, narrow=space._narrow)


def layout_of(space: Space, name: str) -> tuple[Layout, list[Shape]]:
    """The layout of one row under this name, and the axes that stand before each field."""
    leads = [leaf.batch_shape for leaf in leaves_of(space).values()]
    return Layout(space.gymnasium, name, space._narrow), leads


def is_narrow(space: Space) -> bool:
    return space._narrow


def field_of(leaf: Space) -> Field:
    return leaf._field


def split_by_agent(leaf: Space) -> Space:
    """The same values, with their leading feature axis counted in the batch shape."""
    batch_shape = (*leaf.batch_shape, leaf.feature_shape[0])
    view = Space(one_agents(leaf._field), batch_shape, narrow=leaf._narrow)
    view._sampler.whole = leaf._sampler  # A smaller agent is then never drawn another's action.
    return view


def before_split(leaf: Space) -> GymSpace | None:
    """The space of all agents together, for a leaf that `split_by_agent` made."""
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
