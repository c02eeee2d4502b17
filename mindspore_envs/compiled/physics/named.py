"""MuJoCo's named views, and calls that take names. `named_types` compiles the same behaviour."""

import dataclasses
import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from mindspore_envs.compiled.mujoco_model import KINDS, Finder, Names, ReadOnlyModel
from mindspore_envs.compiled.physics.structs import arrays_of
from mindspore_envs.core.nests import Array


class Part(NamedTuple):
    """Where one attribute of a kind's views lies: in `array`, with a row of `spans` for each id.

    Such a row has the index of the first element in the flattened array, and then the shape.
    """

    array: str
    spans: Array


@dataclasses.dataclass(frozen=True, eq=False)
class NamedCall:
    """A method whose `function` gets an id for each argument in `names`, and -1 for `None`."""

    function: Callable[..., Any]
    names: dict[str, Names]

    def is_left_out(self, argument: str, is_none: bool) -> bool:
        return is_none and inspect.signature(self.function).parameters[argument].default is None


def finders_of(data: Any, names: Collection[str]) -> dict[str, Any]:
    return {kind: Finder(data, kind) for kind in KINDS if kind in names and hasattr(data, kind)}


def parts_of(finder: Finder) -> dict[str, Part]:
    """Find the attributes of a kind's views that are slices of an array, from MuJoCo's own."""
    if "parts" not in vars(finder):
        arrays = {name: x for name, x in arrays_of(finder.source).items() if x.size}
        attributes = [x for view in finder.views[:1] for x in dir(view) if not x.startswith("__")]
        values = {x: [getattr(view, x) for view in finder.views] for x in attributes}
        found = {x: _part(views, arrays) for x, views in values.items()}
        vars(finder)["parts"] = {name: part for name, part in found.items() if part}
    return vars(finder)["parts"]


def _part(views: list[Any], arrays: dict[str, Array]) -> Part | None:
    spans = [(x.ctypes.data, x.ctypes.data + x.nbytes) for x in views if getattr(x, "size", 0)]
    for name, array in arrays.items() if spans else ():
        start = array.ctypes.data
        is_inside = all(start <= low and high <= start + array.nbytes for low, high in spans)
        if is_inside and array.dtype == views[0].dtype:
            starts = [(x.ctypes.data - start) // x.itemsize if x.size else 0 for x in views]
            return Part(name, np.column_stack([starts, [x.shape for x in views]]).astype(np.int64))
    return None


def part_named(finder: Finder, attribute: str) -> Part:
    parts = parts_of(finder)
    if attribute not in parts:
        raise AttributeError(
            f"In this model, a {finder.kind} has no {attribute!r}. It has {['id', *parts]}."
        )
    return parts[attribute]


def arrays_behind(finders: dict[str, Finder], names: Collection[str]) -> set[str]:
    """Return the arrays that code with these names may reach through views."""
    return {
        x.array for each in finders.values() for key, x in parts_of(each).items() if key in names
    }


class _View:
    _row: Any
    _finder: Finder
    id: int

    def __init__(self, row: Any, finder: Finder, key: Any) -> None:
        vars(self).update(_row=row, _finder=finder, id=finder.id_of(key))

    def __getattr__(self, name: str) -> Array:
        part = part_named(self._finder, name)
        start, *shape = part.spans[self.id]
        return getattr(self._row, part.array).reshape(-1)[start:][: np.prod(shape)].reshape(shape)

    def __setattr__(self, name: str, value: Any) -> None:
        getattr(self, name)[:] = value


def interpreted(method: Finder | NamedCall) -> Callable[..., Any]:
    """Return the form of a view or a named call for `jit=False`: a function of the row."""
    if isinstance(method, Finder):
        return lambda row, key: _View(row, method, key)
    signature = inspect.signature(method.function)

    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        for name, names in method.names.items():
            key = bound.arguments[name]
            bound.arguments[name] = (
                -1 if method.is_left_out(name, key is None) else names.id_of(key)
            )
        return method.function(*bound.args)

    return call


class InterpretedModel:
    """The constants of `physics.model` with `jit=False`. Its views show the instance's values."""

    def __init__(self, model: ReadOnlyModel) -> None:
        self._model = model
        for kind in KINDS:
            if hasattr(model, kind):
                setattr(self, kind, interpreted(getattr(model, kind)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)
