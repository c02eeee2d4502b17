"""Machine code kept on disk, which only saves time, and so must never stop or change a program.

numba's own files have no checksum, go stale only with the file that defines the function, and lie
beside that file. These are named after all that went into them, and begin with a checksum.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

_PACKAGE = Path(__file__).parent.parent
_DIGEST_BYTES = hashlib.sha256().digest_size
_MOST_BYTES = 256 * 2**20
_SUFFIX = ".kernel"
_SILENT_SECONDS = 2.0
# Those of numba's settings that differ from one start to the next, and change no code.
_IGNORED_SETTINGS = ("NUM_THREADS", "CACHE_DIR")


def _source_digest() -> bytes | None:
    """Return a digest of the package's source, or `None` if that cannot be read.

    It covers the whole package, since any module may hold a constant that was compiled in.
    """
    with contextlib.suppress(OSError):
        if files := sorted(_PACKAGE.rglob("[!.]*.py")):
            return hashlib.sha256(b"\0".join(map(Path.read_bytes, files))).digest()
    return None


_SOURCE = _source_digest()


def _folder() -> Path:
    """Return the cache's folder, made if need be. Raise `OSError` if none can be trusted."""
    chosen = os.environ.get("MINDSPORE_ENVS_CACHE")
    if chosen == "0" or not _SOURCE:
        raise FileNotFoundError
    usual = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME", "")
    caches = Path(usual) if os.path.isabs(usual) else Path.home() / ".cache"
    folder = Path(chosen or caches / "mindspore_envs").expanduser() / "kernels"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    _check_private(folder.stat())
    return folder


def _check_private(status: os.stat_result) -> None:
    """Raise `PermissionError` if another user could have written this file or folder.

    An entry is run as code. On Windows, the user's profile is what keeps others out.
    """
    if sys.platform != "win32" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
        raise PermissionError


def _file_name(key: str) -> str:
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    settings = [
        (name, value)
        for name, value in sorted(vars(numba.config).items())
        if name.isupper() and isinstance(value, int | str) and not name.endswith(_IGNORED_SETTINGS)
    ]
    processor = cpu_target.target_context.codegen().magic_tuple()
    origin = key, _SOURCE, versions, settings, sys.flags.optimize, processor
    return hashlib.sha256(repr(origin).encode()).hexdigest() + _SUFFIX


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def load(key: str) -> Any:
    """Return the result of compiling that was saved under `key`, or `None`."""
    with contextlib.suppress(Exception):
        path = _folder() / _file_name(key)
        with path.open("rb") as file:
            _check_private(os.fstat(file.fileno()))
            checksum, content = file.read(_DIGEST_BYTES), file.read()
        if checksum == _checksum(path, content):
            with contextlib.suppress(OSError):
                os.utime(path)
            with global_compiler_lock:
                cpu_target.target_context.refresh()
                return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(content))
    return None


def save(key: str, compiled: Any) -> None:
    """Save what numba compiled. `key` must cover all that went into it, apart from versions."""
    with contextlib.suppress(Exception):
        # Its code holds addresses, or this process may have some modules of each version.
        if compiled.library.has_dynamic_globals or _source_digest() != _SOURCE:
            return
        path = _folder() / _file_name(key)
        with global_compiler_lock:
            content = dumps(compiled._reduce())
        handle, draft = tempfile.mkstemp(_SUFFIX, dir=path.parent)
        try:
            with open(handle, "wb") as file:
                file.write(_checksum(path, content) + content)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        _make_room(path.parent)


def _make_room(folder: Path) -> None:
    """Delete the entries that were used longest ago. Another process may be doing the same."""
    entries = []
    for path in folder.glob(f"*{_SUFFIX}"):
        with contextlib.suppress(OSError):
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > _MOST_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()


@contextlib.contextmanager
def announced(text: str) -> Iterator[None]:
    """Write `text` to stderr if the block, which compiles, is still running after two seconds."""

    def announce() -> None:
        with contextlib.suppress(AttributeError, OSError, ValueError):  # There may be no stderr.
            sys.stderr.write(f"mindspore_envs: {text}\n")
            sys.stderr.flush()

    if global_compiler_lock.is_locked():  # It is part of a compilation that this thread began.
        yield
        return
    timer = threading.Timer(_SILENT_SECONDS, announce)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


class _FunctionCache(NullCache):
    def __init__(self, name: str) -> None:
        self._name = name

    def load_overload(self, signature: Any, context: Any) -> Any:
        return load(f"{self._name}{signature}")

    def save_overload(self, signature: Any, compiled: Any) -> None:
        save(f"{self._name}{signature}", compiled)


def cached(function: Any) -> Any:
    """Cache one of this package's `numba.njit` functions on disk. It must not be compiled yet."""
    function._cache = _FunctionCache(f"{function.__module__}.{function.__qualname__}")
    function.compile = announced(f"compiling {function.__module__}.")(function.compile)
    return function
