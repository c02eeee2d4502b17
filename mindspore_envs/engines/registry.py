"""Choosing an engine for a source."""

import dataclasses
import importlib
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv, VectorWrapper

from mindspore_envs.adapters.batches import attribute_of, tensor_api
from mindspore_envs.batch.driver import Driver
from mindspore_envs.batch.options import Options
from mindspore_envs.compiled.env import CompiledEnv
from mindspore_envs.core.errors import Extra, require
from mindspore_envs.core.seeds import seeds_for
from mindspore_envs.engines.python.sources import named_object
from mindspore_envs.envs import ONLY_COMPILED

# Each module has `open_engine(source, options)`, and is imported only when it is chosen.
BACKENDS = {
    "serial": "mindspore_envs.engines.python.serial",
    "process": "mindspore_envs.engines.workers.process",
    "ray": "mindspore_envs.engines.workers.ray",
    "envpool": "mindspore_envs.engines.native.envpool",
    "compiled": "mindspore_envs.engines.compiled",
    "vector": "mindspore_envs.engines.native.simulators",
    "tensors": "mindspore_envs.engines.native.tensors.engine",
}
_EXTRAS: dict[str, Extra] = {"ray": "ray", "envpool": "envpool", "compiled": "compiled"}
# A user cannot name these backends. They are chosen for a source that is already built.
_UNNAMED = ("vector", "tensors")


def _is_pool(source: Any) -> bool:
    """Return whether the source is an EnvPool pool with no wrapper.

    A wrapper may pass on a pool's attributes, but its own `step` must still be called.
    """
    return hasattr(source, "all_env_ids") and not isinstance(source, VectorWrapper)


def _own_backend(source: Any) -> str | None:
    """Return the backend that this source requires, or `None` if the user may choose."""
    if _is_pool(source):
        return "envpool"
    if issubclass(source if isinstance(source, type) else type(source), CompiledEnv):
        return "compiled"
    if isinstance(source, str) and source in ONLY_COMPILED and source not in gymnasium.registry:
        return "compiled"
    if tensor_api(source):
        return "tensors"
    return "vector" if isinstance(source, VectorEnv) else None


def batch_size_of(source: Any) -> int | None:
    """Return the number of instances if the source fixes it, and otherwise `None`."""
    if isinstance(source, (list, tuple)):
        if not source:
            raise ValueError("source is an empty list. Give one factory for each instance.")
        return len(source)
    if _is_pool(source):
        return len(source)
    if tensor_api(source):
        return int(attribute_of(source, "num_envs"))
    return source.num_envs if isinstance(source, VectorEnv) else None


def open_driver(source: Any, options: Options) -> Driver:
    source = named_object(source)
    options = _settle(source, options)
    name, extra = BACKENDS[str(options.backend)], _EXTRAS.get(str(options.backend))
    module = require(name, extra) if extra else importlib.import_module(name)
    return Driver(module.open_engine(source, options), options)


def _settle(source: Any, options: Options) -> Options:
    """Fill in the options that the source decides, and refuse any that contradict it."""
    own = _own_backend(source)
    backend = (own or "serial") if options.backend is None else options.backend
    choices = [name for name in BACKENDS if name not in _UNNAMED]
    if own and backend != own:
        raise ValueError("This source brings its own backend. Leave backend out.")
    if not own and backend not in choices:
        raise ValueError(f"Unknown backend {backend!r}. Choose one of {choices}.")
    size = batch_size_of(source) or options.num_envs
    if options.num_envs not in (None, size):
        raise ValueError(f"num_envs is {options.num_envs}, but source holds {size}. Leave it out.")
    is_one = not isinstance(source, (list, tuple)) or all(each is source[0] for each in source)
    options = dataclasses.replace(options, backend=backend, num_envs=size, has_one_factory=is_one)
    if backend in ("envpool", *_UNNAMED):
        options.refuse("resumable", why="this simulator keeps its instances to itself")
    if options.reward_shape is not None and backend in ("envpool", "compiled", "tensors"):
        raise ValueError("This simulator sets the shape of its reward. Leave reward_shape out.")
    if size is None:
        options.refuse("wait_num", "wait_timeout", why="one instance has no recv; pass num_envs")
    elif (options.wait_num or 0) > size:
        raise ValueError(f"wait_num must be at most num_envs, {size}, got {options.wait_num}.")
    seeds_for(options.seed, options.size)  # A bad seed is refused before anything is built.
    return options
