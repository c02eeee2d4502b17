"""Machine code kept on disk, which only saves time, and so must never stop or change a program.

numba's own files have no checksum, and go stale only with the file that defines the function.
These begin with a digest of their content and of all that went into it.
"""

import contextlib
import hashlib
import pickle
import sys
import uuid
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

_PACKAGE = Path(__file__).parent.parent
_DIGEST_BYTES = hashlib.sha256().digest_size
# Those of numba's settings that change the code that it makes.
_SETTINGS = ("OPT", "BOUNDSCHECK", "LOOP_VECTORIZE", "SLP_VECTORIZE", "USING_SVML", "DEBUG_NRT")


def _source_digest() -> bytes | None:
    """Of the whole package, since any module may hold a constant. `None` if it cannot be read."""
    with contextlib.suppress(OSError):
        if files := sorted(_PACKAGE.rglob("[!.]*.py")):
            return hashlib.sha256(b"\0".join(map(Path.read_bytes, files))).digest()
    return None


_SOURCE = _source_digest()


class _CheckedFiles:
    """One function's entries, each in a file of its own, so that there is no index to damage."""

    def __init__(self, folder: str, function: Any) -> None:
        self._folder, self._name = Path(folder), f"{function.__module__}.{function.__qualname__}"

    def _path(self, key: Any) -> Path:
        name = hashlib.sha256(repr((self._name, key, sys.version)).encode()).hexdigest()
        return self._folder / f"{name[:32]}.kernel"

    def _digest(self, key: Any, content: bytes) -> bytes:
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        settings = [getattr(numba.config, name, None) for name in _SETTINGS]
        origin = repr((self._name, key, _SOURCE, versions, settings))
        return hashlib.sha256(origin.encode() + content).digest()

    def load(self, key: Any) -> Any:
        whole = self._path(key).read_bytes()
        digest, content = whole[:_DIGEST_BYTES], whole[_DIGEST_BYTES:]
        return pickle.loads(content) if digest == self._digest(key, content) else None

    def save(self, key: Any, compiled: Any) -> None:
        if _source_digest() != _SOURCE:  # This process may have some modules of each version.
            return
        content, draft = dumps(compiled), self._folder / f"{uuid.uuid4().hex}.tmp"
        try:
            draft.write_bytes(self._digest(key, content) + content)
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)


class _OptionalCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(self.cache_path, function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(Exception):
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, compiled)


def cached(function: Any) -> Any:
    """As `cache=True` would, for a function of `numba.njit` that is not compiled yet."""
    if _SOURCE:
        with contextlib.suppress(RuntimeError, OSError):  # numba found no folder to write to.
            function._cache = _OptionalCache(function.py_func)
    return function
