"""Removes the calls that macOS lacks. With this folder on its path, Python runs it at its start."""

import ctypes
import importlib

MISSING = {
    "os": [
        *("sched_getaffinity", "sched_setaffinity", "memfd_create", "eventfd", "pidfd_open"),
        *("pipe2", "posix_fallocate", "waitid"),
    ],
    "fcntl": ["F_SETSIG", "F_GETSIG", "F_SETPIPE_SZ"],
    "select": ["epoll", "poll"],  # Only some builds for macOS have `poll`.
}


def remove_calls(delete, replace):
    for module_name, names in MISSING.items():
        module = importlib.import_module(module_name)
        for name in set(names) & set(vars(module)):
            delete(module, name)
    look_up = ctypes.CDLL.__getitem__

    def symbol(library, name):
        if name in (*MISSING["os"], "prctl"):
            raise AttributeError(name)
        return look_up(library, name)

    replace(ctypes.CDLL, "__getitem__", symbol)


if __name__ == "sitecustomize":
    remove_calls(delattr, setattr)
