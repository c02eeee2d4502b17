"""Nests of tensors as the graph compiler can handle them: a static outline and a flat tuple.

No other module knows the form of an outline's nodes. The functions down to `detach` are compiled.
They keep to loops, tuples and dict displays, since anything that falls back to Python loses its
static type, and `ops.PyFunc` then refuses it. Those after it are for Python and for a constexpr.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from mindspore_envs.bridge.written import Writer
from mindspore_envs.core.nests import Nest

# One node for each leaf and container, children first. It is flat because the compiler refuses
# constants nested more than six deep.
Outline = tuple[Any, ...]
Tensors = tuple[Tensor, ...]
Node = tuple[Any, ...]
# Leaves that show only their kind, for an outline whose forms and constants are kept beside it.
ANY_TENSOR: Node = ("tensor",)
ANY_CONSTANT: Node = ("constant",)
_map = ops.Map()


@ops.constexpr(check=False)
def _is_withheld(function: Any) -> bool:
    return function is None


def _probe() -> None:
    """Do nothing. `compiling` passes this to a constexpr, which gets `None` from the compiler."""


def compiling() -> bool:
    """Whether the caller is being compiled into a graph rather than run by Python."""
    return _is_withheld(_probe)


@ops.constexpr
def _name_of(dtype: Any) -> str:
    """Return a dtype's name. A dtype object in a graph falls back to Python; a string does not."""
    return str(dtype)


@ops.constexpr(check=False)
def _is_in_use(values: Any) -> bool:
    return True


@ms.jit_class
class _Literal:
    """A constant, held as an attribute. The compiler replaces a read of that with its value."""

    def __init__(self, value: Any) -> None:
        self.value = value


@ops.constexpr(check=False)
def literal(key: Any) -> _Literal:
    """Hold a computed key of a dict comprehension. Write that key as `literal(key).value`.

    Once any graph has written to a tensor in place, `ms.jit` may no longer fold `keys[at]`, and
    then fails on such a dict with "The pointer[input_i_value] is null". It fails on a key that a
    function returns too, and on MindSpore 2.8, even on one that a constexpr returns.
    """
    return _Literal(key)


def concatenated(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return `first + second`, for tuples of tensors.

    The compiler shares one `+` among all tuples of the same types, loses track of which elements
    are used, and silently puts 0 in place of live ones. What a constexpr sees counts as used.
    """
    both = first + second
    return both if _is_in_use((first, second, both)) else ()


def take_apart(nest: Nest) -> tuple[Outline, Tensors]:
    """Split a nest into an outline of its structure and its tensors."""
    if isinstance(nest, Tensor):
        return (("tensor", nest.shape, _name_of(nest.dtype)),), (nest,)
    if isinstance(nest, dict):
        return _take_each_apart(tuple(nest.values()), ("dict", len(nest), tuple(nest.keys())))
    if isinstance(nest, (tuple, list)):
        return _take_each_apart(nest, ("tuple", len(nest)))
    if isinstance(nest, (int, float)) and not ops.isconstant(nest):
        dtype = ms.float32 if isinstance(nest, float) else ms.int64
        return (("tensor", (), _name_of(dtype)),), (ops.scalar_to_tensor(nest, dtype),)
    return (("constant", nest),), ()


def tensors_of(nest: Nest) -> Tensors:
    return take_apart(nest)[1]


def _take_each_apart(parts: Nest, parent: tuple[Any, ...]) -> tuple[Outline, Tensors]:
    outline: Outline = ()
    tensors: Tensors = ()
    for part in parts:
        nodes, found = take_apart(part)
        outline = outline + nodes
        tensors = concatenated(tensors, found)
    return outline + (parent,), tensors


def put_together(outline: Outline, tensors: Any) -> Nest:
    """Rebuild the nest that `take_apart` split, with `tensors` at its leaves."""
    if not compiling():
        return folded(outline, tensors, constants_in(outline))[0]
    nest = _builder_for(outline).build(tensors, outline)
    return nest if _is_in_use(tensors) and _is_in_use(nest) else ()


def mapped(function: Callable[[Tensor], Tensor], tensors: Tensors) -> Tensors:
    """Return `function` of each tensor. A loop would take far longer to compile."""
    results = _map(function, tensors)
    return results if _is_in_use((tensors, results)) else ()


def detach(tensors: Tensors) -> Tensors:
    return mapped(ops.stop_gradient, tensors)


@ms.jit_class
class _Builder:
    """`put_together` for one outline, written out. A constexpr cannot return a bare function."""

    def __init__(self, outline: Outline) -> None:
        writer, tensors = Writer(), map("tensors[{}]".format, itertools.count())
        # A constexpr is not shown a constant such as a function, so the graph fetches each itself.
        constants = [f"outline[{at}][1]" for at, x in enumerate(outline) if x[0] == "constant"]
        (nest,) = folded(outline, tensors, constants, writer.tuple_of, writer.dict_of)
        self.build = writer.function("put_together", ["tensors", "outline"], nest)


@ops.constexpr(check=False)
def _builder_for(outline: Outline) -> _Builder:
    leaves = {"tensor": ANY_TENSOR, "constant": ANY_CONSTANT}
    return _shared_builder(tuple(leaves.get(node[0], node) for node in outline))


# The compiler keeps what it has parsed of each function, so nests of one structure share one.
_shared_builder = functools.cache(_Builder)


def tuple_node(parts: Any) -> Node:
    """Return the outline's node for a tuple. It follows the nodes of the tuple's parts."""
    return ("tuple", len(parts))


def dict_node(parts: dict[Any, Nest]) -> Node:
    """Return the outline's node for a dict. It follows the nodes of the dict's values."""
    return ("dict", len(parts), tuple(parts))


def forms_in(outline: Outline) -> list[tuple[tuple[int, ...], str]]:
    """Return the shape of each tensor in an outline, and the name of its dtype."""
    return [node[1:] for node in outline if node[0] == "tensor"]


def constants_in(outline: Outline) -> list[Any]:
    """Return the leaves of an outline that are not tensors."""
    return [node[1] for node in outline if node[0] == "constant"]


def outline_of_arrays(nest: Nest) -> Outline:
    """Return an outline of a nest of arrays, in which each array stands for a tensor."""
    return tuple(ANY_TENSOR if node[0] == "constant" else node for node in take_apart(nest)[0])


def folded(
    nodes: Iterable[Node],
    tensors: Iterable[Any],
    constants: Iterable[Any],
    make_tuple: Callable[[list[Any]], Any] = tuple,
    make_dict: Callable[[Iterable[tuple[Any, Any]]], Any] = dict,
) -> list[Any]:
    """Build a value for each outline in `nodes`, from these leaves and with these containers."""
    leaves = {"tensor": iter(tensors), "constant": iter(constants)}
    stack: list[Any] = []
    for kind, *details in nodes:
        if kind in leaves:
            stack.append(next(leaves[kind]))
            continue
        first = len(stack) - details[0]
        if kind == "tuple":
            stack[first:] = [make_tuple(stack[first:])]
        else:
            stack[first:] = [make_dict(zip(details[1], stack[first:], strict=True))]
    return stack


def assembler(outline: Outline) -> Callable[[Any], Nest]:
    """Return a quick `put_together` for one outline, with the walk over it done beforehand."""

    def of_constant(constant: Any) -> Callable[[Any], Nest]:
        return lambda arrays: constant

    def of_tuple(parts: list[Any]) -> Callable[[Any], Nest]:
        return lambda arrays: tuple([part(arrays) for part in parts])

    def of_dict(items: Iterable[tuple[Any, Any]]) -> Callable[[Any], Nest]:
        parts = list(items)
        return lambda arrays: {key: part(arrays) for key, part in parts}

    tensors, constants = map(itemgetter, itertools.count()), map(of_constant, constants_in(outline))
    return folded(outline, tensors, constants, of_tuple, of_dict)[0]
