"""The numbers and arrays that an author's code is given with `jit=False`, which follow `rules`."""

import numbers
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from mindspore_envs.compiled.compiler.arithmetic import rules

_PYTHON_TYPES = {bool: np.bool_, float: np.float64}


class Flag:
    """A truth value that `~` negates and that `+` counts. No kind of bool can be subclassed."""

    _numba_type_ = numba.boolean
    # NumPy's scalars give way to an operand with this priority, and its arrays do not.
    __array_priority__ = -1.0

    def __init__(self, value: Any) -> None:
        self.value = np.bool_(value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.value, name)

    def __array__(self, dtype: Any = None) -> Any:
        return np.array(self.value, dtype)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return int(self.value)

    def __round__(self, digits: int | None = None) -> int:
        return int(self.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __format__(self, form: str) -> str:
        return format(bool(self), form)

    def __repr__(self) -> str:
        return repr(bool(self))


class RuledArray(np.ndarray[Any, Any]):
    """An array whose elements, and whatever NumPy computes from it, follow the rules too."""

    def __getitem__(self, index: Any) -> Any:
        return ruled(plain(self)[plain(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        if self.dtype.kind in "iu" and isinstance(value, (float, np.floating)):
            value = np.array(int(value), np.int64)
        plain(self)[plain(index)] = plain(value)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and ufunc in rules.UFUNCS and len(inputs) == 2:
            inputs = _beside(ufunc, *inputs), _beside(ufunc, *inputs[::-1])
        result = _call(getattr(ufunc, method), inputs, options)
        if getattr(result, "dtype", None) == np.float16 and not options:
            # A kernel has no float16, which NumPy gives for the root of an int8, for instance.
            result = _call(getattr(ufunc, method), inputs, {"dtype": np.float32})
        return options["out"][0] if len(options.get("out", ())) == 1 else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _call(np.ndarray.__array_function__, (self, function, (), args, plain(kwargs)), {})

    def __repr__(self) -> str:
        return repr(plain(self))


def ruled(value: Any) -> Any:
    """Wrap a number or an array so that it follows the rules. Anything else stays as it is."""
    kind = type(value)
    if kind is np.ndarray:
        return value.view(RuledArray) if value.dtype.kind in "biuf" else value
    if kind is tuple:
        return tuple(map(ruled, value))
    kind = _numpy_type_of(value)
    return _RULED_TYPES[kind](value) if kind in _RULED_TYPES else value


def plain(value: Any) -> Any:
    """Return the same value in NumPy's own types, inside tuples, lists and dicts too."""
    kind = type(value)
    if kind in _PLAIN_TYPES:
        return value.value if kind is Flag else _PLAIN_TYPES[kind](value.item())
    if kind is RuledArray:
        return value.view(np.ndarray)
    if kind is dict:
        return {key: plain(part) for key, part in value.items()}
    return kind(map(plain, value)) if kind in (tuple, list) else value


def with_ruled_result(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that it gets plain arguments, and its result follows the rules.

    A list is passed as it is, to be changed in place.
    """

    def given(value: Any) -> Any:
        return value if isinstance(value, list) else plain(value)

    return lambda *args, **kwargs: ruled(
        function(*map(given, args), **{name: given(value) for name, value in kwargs.items()})
    )


def _call(function: Any, args: Any, kwargs: Any) -> Any:
    return ruled(function(*plain(args), **plain(kwargs)))


def _numpy_type_of(value: Any) -> Any:
    kind = type(value)
    if kind is int:
        return np.int64 if value < 2**63 else np.uint64
    return _PLAIN_TYPES.get(kind) or _PYTHON_TYPES.get(kind, kind)


def _beside(ufunc: np.ufunc, number: Any, array: Any) -> Any:
    """Convert a number that meets an array to the dtype that the rules give it.

    NumPy would choose a dtype by the number's value, which a kernel does not know in time.
    """
    is_array = isinstance(array, np.ndarray) and array.ndim and array.dtype.kind in "biuf"
    if type(number) not in _PLAIN_TYPES or not is_array:
        return number
    dtype = rules.dtype_beside(ufunc, number.dtype, array.dtype)
    if dtype != array.dtype:
        return number
    dtype = rules.dtypes_of(ufunc, dtype, dtype)[0]
    converted = np.array([plain(number)]).astype(dtype)
    if dtype.kind in "iu" and converted.item() != number.item():
        raise OverflowError(rules.OUT_OF_RANGE)
    return converted


def _apply(operation: Any, ufunc: np.ufunc, *operands: Any) -> Any:
    kinds = list(map(_numpy_type_of, operands))
    if not all(kind in _RULED_TYPES for kind in kinds):
        if any(isinstance(operand, np.ndarray) for operand in operands):
            return ufunc(*map(ruled, operands))
        # Such as a tuple that is repeated, or None that is compared.
        return operation(*(x.item() if type(x) in _PLAIN_TYPES else x for x in operands))
    values = [kind(plain(operand)) for kind, operand in zip(kinds, operands, strict=True)]
    dtypes = rules.scalar_dtypes_of(ufunc, *map(np.dtype, kinds))
    values = [dtype.type(value) for dtype, value in zip(dtypes, values, strict=False)]
    if check := rules.check_of(ufunc, dtypes[0]):
        check(values[0].item(), values[1].item())
    return ruled(operation(*values))


def _operators() -> dict[str, Any]:
    def method(operation: Any, ufunc: np.ufunc, order: int = 1) -> Any:
        return lambda *operands: _apply(operation, ufunc, *operands[::order])

    methods: dict[str, Any] = {
        "__divmod__": lambda self, other: (self // other, self % other),
        "__rdivmod__": lambda self, other: (other // self, other % self),
    }
    for operation, ufunc in (rules.BINARY | rules.UNARY | rules.COMPARISONS).items():
        name = operation.__name__.rstrip("_")
        methods[f"__{name}__"] = method(operation, ufunc)
        if operation in rules.BINARY:
            methods[f"__r{name}__"] = method(operation, ufunc, -1)
    return methods


def _subclass(kind: Any) -> type:
    methods = {"__hash__": kind.__hash__, "__array_ufunc__": RuledArray.__array_ufunc__}
    methods |= _operators()
    if issubclass(kind, numbers.Integral):
        # Without these, `math` would round a large integer to a float first.
        methods |= dict.fromkeys(("__floor__", "__ceil__", "__trunc__"), kind.__int__)
    else:
        methods["__trunc__"] = kind.__int__
    return type(kind.__name__, (kind,), methods)


for _name, _method in {**_operators(), "__trunc__": Flag.__index__}.items():
    setattr(Flag, _name, _method)
_RULED_TYPES: dict[Any, Any] = {np.bool_: Flag} | {
    np.dtype(code).type: _subclass(np.dtype(code).type) for code in "bhilqBHILQfd"
}
_PLAIN_TYPES = {own: kind for kind, own in _RULED_TYPES.items()}
