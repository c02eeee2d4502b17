"""A checksum of all that a value holds, which is the same in every process."""

import collections
import copyreg
import enum
import hashlib
import inspect
import numbers
import struct
import types
import warnings
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mindspore_envs.core import plain
from mindspore_envs.core.describing import cached_by_class

# Up to this size, a list and an array of the same numbers have the same checksum.
_SHORT = 64
# What MuJoCo's next step starts from. The rest of an MjData is derived, or counts time and memory.
_MUJOCO_STATE = (
    *("time", "qpos", "qvel", "act", "ctrl", "qfrc_applied", "xfrc_applied", "eq_active"),
    *("mocap_pos", "mocap_quat", "userdata", "plugin_state"),
)


class NotComparable(Exception):
    """Raised for an object that does not show its state. The argument is its class's name."""


def declared(holder: Any, word: str) -> list[str]:
    """Return the names that an object and its classes list in the attribute called `word`.

    It avoids `getattr`, since a wrapper may forward that to what it wraps.
    """
    own = vars(holder) if type(holder).__dictoffset__ else {}
    if not hasattr(type(holder), word) and word not in own:
        return []
    found = [each.get(word, ()) for each in (own, *map(vars, type(holder).__mro__))]
    return [name for names in found for name in ([names] if isinstance(names, str) else names)]


@cached_by_class
def _slots_of(kind: type) -> list[Any]:
    members = [x for base in kind.__mro__ if "__slots__" in vars(base) for x in vars(base).values()]
    return [member for member in members if isinstance(member, types.MemberDescriptorType)]


@cached_by_class
def is_all_attributes(kind: type) -> bool:
    """Return whether the attributes of this class's objects are their whole state.

    They are if the objects have no native part, and the class has no pickling of its own.
    """
    pointers = len(_slots_of(kind)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    is_native = kind.__basicsize__ > object.__basicsize__ + pointers * struct.calcsize("P")
    names = ("__reduce__", "__reduce_ex__")
    has_account = any(getattr(kind, name) is not getattr(object, name) for name in names)
    return kind is types.SimpleNamespace or not (is_native or has_account)


def attributes_of(value: Any) -> dict[str, Any]:
    """Return an object's attributes, from its `__dict__` and its slots."""
    found = dict(vars(value)) if type(value).__dictoffset__ else {}
    for slot in _slots_of(type(value)):
        try:
            found[slot.__name__] = slot.__get__(value)
        except AttributeError:
            continue
    return found


def checksum(value: Any, labels: Mapping[int, str]) -> int:
    """Return a checksum of `value` and all that it leads to.

    An object whose id is in `labels` is compared elsewhere, so only its label counts here.

    Raises:
        NotComparable: Some part of it keeps its state to itself.
    """
    sums = dict(labels)
    # Each part is kept, or a later one might take its address.
    kept: list[Any] = []
    # Without recursion, since objects may lead to each other in a chain of any length.
    stack: list[tuple[Any, Iterator[Any], list[str]]] = [(None, iter([value]), [])]
    while True:
        whole, parts, texts = stack[-1]
        for part in parts:
            if (text := sums.get(id(part)) or _text_of(part)) is None:
                sums[id(part)] = "itself"
                kept.append(part)
                stack.append((part, iter(_parts_of(part)), []))
                break
            texts.append(text)
        else:
            is_unordered = isinstance(whole, (set, frozenset, dict))
            if is_unordered and not isinstance(whole, collections.OrderedDict):
                texts.sort()
            digest = _digest(repr(texts).encode())
            stack.pop()
            if not stack:
                return int(digest, 16)
            sums[id(whole)] = digest
            stack[-1][2].append(digest)


def _digest(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _text_of(value: Any) -> str | None:
    """Return the text that stands for a simple value, or `None` if it has parts to look into."""
    if isinstance(value, (np.ndarray, np.generic)) and not isinstance(value, np.ma.MaskedArray):
        if value.size > _SHORT and value.dtype.kind in "biufcSUmM":
            data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return f"{value.dtype}{value.shape} {_digest(data)}"
        if not value.ndim and value.dtype.kind != "O":
            value = value.item()
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name or value.value}"
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int):
        return hex(value)
    if value is None or isinstance(value, (numbers.Number, str, bytes, np.dtype)):
        return repr(value)
    if isinstance(value, (type, types.ModuleType)):
        return value.__name__
    if type(value) is list and len(value) > _SHORT and set(map(type, value)) <= {int, float}:
        return _digest(repr(value).encode())
    return None


def _parts_of(value: Any) -> list[Any]:
    kind = type(value)
    if isinstance(value, (list, tuple, collections.deque, set, frozenset, dict)):
        parts = list(value.items() if isinstance(value, dict) else value)
        return parts + [own] if (own := _compared_attributes(value)) else parts
    if isinstance(value, types.MappingProxyType):
        return [dict(value)]
    if isinstance(value, weakref.ref):
        return [value()]
    if isinstance(value, types.FunctionType):
        return _parts_of_function(value)
    if is_all_attributes(kind):
        return [kind, _compared_attributes(value)]
    try:
        return _account_of(value)
    except Exception:  # Each library refuses in its own way.
        raise NotComparable(kind.__name__) from None


def _compared_attributes(value: Any) -> dict[str, Any]:
    unsaved = declared(value, "unsaved_attributes")
    return {name: part for name, part in attributes_of(value).items() if name not in unsaved}


def _parts_of_function(function: types.FunctionType) -> list[Any]:
    """Return a function's name, defaults, closure and attributes, and a lambda's code.

    A named function's code is left out, since it may be edited between runs. Lambdas may differ in
    nothing else.
    """
    held = []
    for cell in function.__closure__ or ():
        try:
            held.append(cell.cell_contents)
        except ValueError:  # The variable has no value yet.
            continue
    parts: list[Any] = [function.__name__, function.__defaults__, function.__kwdefaults__, held]
    if function.__name__ == "<lambda>":
        code = function.__code__
        parts += [code.co_code, code.co_names, [x for x in code.co_consts if not inspect.iscode(x)]]
    return [*parts, vars(function)]


def _account_of(value: Any) -> list[Any]:
    """Return the state that an object reports: by a method known here, or else to `pickle`."""
    kind = type(value)
    if isinstance(value, plain.GENERATORS):
        return [plain.generator_state(value)]
    if hasattr(kind, "tolist"):  # An array or a tensor of any library.
        listed = value.tolist()
        return listed if isinstance(listed, list) else [listed]
    if kind.__name__ == "MjData":
        return [getattr(value, name, None) for name in _MUJOCO_STATE]
    if kind.__name__ == "MjModel":
        return [_numbers_in(value), _numbers_in(value.opt)]
    if hasattr(value, "__wrapped__"):  # A compiled or cached function.
        return [value.__wrapped__]
    reducer = copyreg.dispatch_table.get(kind)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Of pickling what itertools gives.
        account = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(account, str):
        return [account]
    # The last two are iterators over its items.
    return [kind, *account[1:3], *(list(items or ()) for items in account[3:5])]


def _numbers_in(structure: Any) -> dict[str, Any]:
    members = {name: getattr(structure, name) for name in dir(structure) if name[0] != "_"}
    return {name: x for name, x in members.items() if isinstance(x, (np.ndarray, int, float))}
