"""Choosing an engine for a source."""

import dataclasses
import importlib
from typing import Any

from mindspore_envs.engines.driver import Driver
from mindspore_envs.engines.options import Options, seeds_for

# Each module has `open_engine(source, options)`, and is imported only when it is chosen.
BACKENDS = {
    "serial": "mindspore_envs.engines.serial",
}


def batch_size_of(source: Any) -> int | None:
    """The number of instances in a source that sets it."""
    if isinstance(source, (list, tuple)):
        if not source:
            raise ValueError("source is an empty list. Give one factory for each instance.")
        return len(source)
    return None


def open_driver(source: Any, options: Options) -> Driver:
    options = _settle(source, options)
    module = importlib.import_module(BACKENDS[str(options.backend)])
    return Driver(module.open_engine(source, options), options)


def _settle(source: Any, options: Options) -> Options:
    """Fill in what the source decides, and refuse what contradicts it."""
    backend = "serial" if options.backend is None else options.backend
    if backend not in list(BACKENDS):
        raise ValueError(f"Unknown backend {backend!r}. Choose one of {list(BACKENDS)}.")
    size = batch_size_of(source) or options.num_envs
    if options.num_envs not in (None, size):
        raise ValueError(f"num_envs is {options.num_envs}, but source holds {size}. Leave it out.")
    options = dataclasses.replace(options, backend=backend, num_envs=size)
    if size is None:
        options.refuse("wait_num", "wait_timeout", why="one instance has no recv; pass num_envs")
    elif (options.wait_num or 0) > size:
        raise ValueError(f"wait_num must be at most num_envs, {size}, got {options.wait_num}.")
    seeds_for(options.seed, options.size)  # A bad seed is refused before anything is built.
    return options
