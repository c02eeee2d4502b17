"""Sessions of ONNX Runtime through its C API, which machine code can run without the GIL."""

import ctypes
import functools
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mindspore_envs.core.nests import Array
from mindspore_envs.policy.network import QUIET, SESSION_SETTINGS, onnx_runtime

# The API is a table of functions, to which each version only adds. These are their indices in it.
_VERSION = 12
_INDICES = {
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "DisableTelemetryEvents": 6,
    "CreateSessionFromArray": 8,
    "Run": 9,
    "CreateSessionOptions": 10,
    "SetSessionLogSeverityLevel": 22,
    "SetIntraOpNumThreads": 24,
    "SessionGetInputCount": 30,
    "SessionGetOutputCount": 31,
    "SessionGetInputName": 36,
    "SessionGetOutputName": 37,
    "CreateTensorWithDataAsOrtValue": 49,
    "CreateCpuMemoryInfo": 69,
    "AllocatorFree": 76,
    "GetAllocatorWithDefaultOptions": 78,
    "ReleaseStatus": 93,
    "ReleaseSession": 95,
    "ReleaseValue": 96,
    "ReleaseSessionOptions": 100,
    "AddSessionConfigEntry": 130,
    "AddExternalInitializers": 210,
}
# ONNX's numbers for the types of elements.
_ELEMENTS = {"f": 1, "B": 2, "b": 3, "H": 4, "h": 5, "?": 9, "e": 10, "d": 11}
_ELEMENT_TYPES = {np.dtype(code): number for code, number in _ELEMENTS.items()} | {
    np.dtype(kind): number for kind, number in {"i4": 6, "i8": 7, "u4": 12, "u8": 13}.items()
}
_LIBRARIES = "libonnxruntime.so*", "libonnxruntime.*dylib", "onnxruntime.dll"
_WORD = ctypes.c_void_p


class Api:
    """The functions of ONNX Runtime's C library. Every argument is an integer or a pointer."""

    def __init__(self, table: int) -> None:
        entries = ctypes.cast(table, ctypes.POINTER(_WORD))
        self.addresses: dict[str, int] = {name: entries[at] for name, at in _INDICES.items()}
        self.environment = self.create("CreateEnv", QUIET, b"mindspore_envs")
        self.call("DisableTelemetryEvents", self.environment)
        self._memory = self.create("CreateCpuMemoryInfo", 0, 0)
        self._allocator = self.create("GetAllocatorWithDefaultOptions")

    def invoke(self, name: str, *arguments: int | bytes) -> int:
        return ctypes.CFUNCTYPE(_WORD, *[_WORD] * len(arguments))(self.addresses[name])(*arguments)

    def call(self, name: str, *arguments: int | bytes) -> None:
        """Call a function that returns a status, and raise if that is a failure."""
        if status := self.invoke(name, *arguments):
            message = ctypes.string_at(self.invoke("GetErrorMessage", status))
            self.invoke("ReleaseStatus", status)
            raise RuntimeError(f"ONNX Runtime failed: {message.decode(errors='replace')}")

    def create(self, name: str, *arguments: int | bytes) -> int:
        """Call a function whose last argument takes its result, and return that."""
        result = _WORD()
        self.call(name, *arguments, ctypes.addressof(result))
        return result.value or 0

    def tensor(self, array: Array) -> int:
        """Make a tensor that uses the array's memory."""
        shape = np.array(array.shape, np.int64)
        form = shape.ctypes.data, array.ndim, _ELEMENT_TYPES[array.dtype]
        memory = self._memory, array.ctypes.data, array.nbytes
        return self.create("CreateTensorWithDataAsOrtValue", *memory, *form)

    def names(self, session: int, side: str) -> list[str]:
        """Return the names on one side of a session, which is "Input" or "Output"."""
        names = []
        for at in range(self.create(f"SessionGet{side}Count", session)):
            text = self.create(f"SessionGet{side}Name", session, at, self._allocator)
            names.append(ctypes.string_at(text).decode())
            self.call("AllocatorFree", self._allocator, text)
        return names


@functools.cache
def c_api() -> Api | None:
    """Return the API of the library in the `onnxruntime` package, or `None` if it has none."""
    folder = Path(onnx_runtime().__file__).parent / "capi"
    for path in (path for pattern in _LIBRARIES for path in folder.glob(pattern)):
        try:
            base = ctypes.CDLL(str(path)).OrtGetApiBase
            base.restype = ctypes.POINTER(ctypes.CFUNCTYPE(_WORD, ctypes.c_uint32))
            if table := base()[0](_VERSION):
                return Api(table)
        except (OSError, AttributeError, RuntimeError):
            continue
    return None


class Session:
    """One ONNX file, bound to the arrays that have the names of its inputs and outputs.

    Attributes:
        arguments: The arguments of the C function `Run`. They are valid while this object lives.
    """

    def __init__(
        self,
        api: Api,
        file: bytes,
        threads: int,
        arrays: Mapping[str, Array],
        constants: Sequence[str],
    ) -> None:
        self.api, self._arrays = api, arrays
        self._kept: list[object] = []
        self._owned: list[tuple[str, int]] = []
        # At exit, another thread may still be running it.
        weakref.finalize(self, _release, api, self._owned).atexit = False
        options = self._own("SessionOptions", api.create("CreateSessionOptions"))
        api.call("SetSessionLogSeverityLevel", options, QUIET)
        api.call("SetIntraOpNumThreads", options, threads)
        for key, value in SESSION_SETTINGS.items():
            api.call("AddSessionConfigEntry", options, key.encode(), value.encode())
        if constants:
            api.call("AddExternalInitializers", options, *self._listed(constants))
        session = api.create("CreateSessionFromArray", api.environment, file, len(file), options)
        self._own("Session", session)
        inputs = self._listed(api.names(session, "Input"))
        names, values, count = self._listed(api.names(session, "Output"))
        self.arguments = session, 0, *inputs, names, count, values

    def _own(self, kind: str, handle: int) -> int:
        self._owned.append((kind, handle))
        return handle

    def _listed(self, names: Sequence[str]) -> tuple[int, int, int]:
        """Return the addresses of a C array of these names and of their tensors, and the length."""
        tensors = [self._own("Value", self.api.tensor(self._arrays[name])) for name in names]
        texts = (ctypes.c_char_p * len(names))(*map(str.encode, names))
        values = (_WORD * len(names))(*tensors)
        self._kept += [texts, values]
        return ctypes.addressof(texts), ctypes.addressof(values), len(names)

    def __call__(self) -> None:
        self.api.call("Run", *self.arguments)


def _release(api: Api, owned: list[tuple[str, int]]) -> None:
    for kind, handle in reversed(owned):
        api.invoke(f"Release{kind}", handle)
