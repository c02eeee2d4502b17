"""Turning the `source` that a user names into one factory for each instance."""

import contextlib
import copy
import dataclasses
import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import (
    EnvSpec,
    find_highest_version,
    get_env_id,
    load_env_creator,
    parse_env_id,
)

from mindspore_envs.adapters.refusals import refuse_cell
from mindspore_envs.batch.options import Options
from mindspore_envs.core.arguments import check_memory
from mindspore_envs.core.errors import Extra, missing_extra, require

Factory = Callable[[], Any]

# No Python environment is smaller than this, its random generator included.
_LEAST_INSTANCE_BYTES = 2048
# Namespaces whose ids exist once a package is imported: the package, and the extra that brings it.
_NAMESPACES: dict[str, tuple[str, Extra]] = {
    "ALE": ("ale_py", "atari"),
    "dm_control": ("shimmy", "dm-control"),
}
# Our own Python environments. An id that the user has registered with Gymnasium comes first.
_OWN_IDS = {"TORCS-v0": "mindspore_envs.envs.torcs:Torcs"}


def factories_for(source: Any, options: Options) -> list[Factory]:
    size = options.size
    check_memory(size * _LEAST_INSTANCE_BYTES, f"A batch of {size:,} instances", "Lower num_envs.")
    kwargs = options.env_kwargs or {}
    sources = source if isinstance(source, (list, tuple)) else [source]
    factories = [_factory_for(item, kwargs, options.resumable) for item in sources]
    instances = [item for item in sources if _is_instance(item)] * (size // len(sources))
    refuse_shared(instances)
    return factories * (size // len(sources))


def named_object(source: Any) -> Any:
    """Return the factory or class that `"module:name"` names, or any other source unchanged."""
    if isinstance(source, str) and ":" in source:
        module, _, name = source.rpartition(":")
        with contextlib.suppress(ModuleNotFoundError):  # `find_spec` words that error.
            found = getattr(importlib.import_module(module), name, None)
            return found if callable(found) and find_highest_version(None, name) is None else source
    return source


def refuse_shared(instances: list[Any]) -> None:
    if len({id(getattr(instance, "unwrapped", instance)) for instance in instances}) < len(
        instances
    ):
        raise ValueError(
            "One environment object was given for several instances, which would all step it. "
            "Pass a factory that builds a new one at each call."
        )


def _is_instance(source: Any) -> bool:
    return hasattr(source, "step") and not isinstance(source, type)


class _ThenCopies:
    """A factory that returns a built instance first, and then copies of it as it was.

    `set_state` needs those copies, since it plays episodes on new instances.
    """

    def __init__(self, source: Any) -> None:
        self._unused = [source]
        try:
            self._spare = copy.deepcopy(source)
        except Exception as error:
            raise TypeError(
                f"resumable=True needs new instances, and this one cannot be copied: {error}. Pass "
                "a factory that builds it."
            ) from error

    def __call__(self) -> Any:
        return self._unused.pop() if self._unused else copy.deepcopy(self._spare)


def _factory_for(source: Any, kwargs: Mapping[str, Any], is_resumable: bool) -> Factory:
    if isinstance(source, str):
        return functools.partial(_make_registered, find_spec(source), kwargs)
    if not _is_instance(source):
        refuse_cell(source)
    if isinstance(source, Mapping):
        raise TypeError(
            f"source cannot be a dict. Write make({source.get('name', 'CartPole-v1')!r}), with "
            "seed= for a seed and env_kwargs= for the environment's own settings."
        )
    if _is_instance(source):
        if kwargs:
            raise ValueError("env_kwargs cannot reach an instance that is built. Pass a factory.")
        return _ThenCopies(source) if is_resumable else lambda: source
    if callable(source):
        return functools.partial(source, **kwargs)
    raise TypeError(
        f"source must be a Gymnasium id, a factory, a list of factories or an environment, "
        f"got {source!r:.80}."
    )


def find_spec(env_id: str) -> EnvSpec:
    """Return the spec of an id. It is looked up here, so that workers need not register it."""
    if env_id in _OWN_IDS and env_id not in gymnasium.registry:
        return EnvSpec(env_id, _OWN_IDS[env_id])
    module, _, env_id = env_id.rpartition(":")
    try:
        if module:
            importlib.import_module(module)
        namespace, name, version = parse_env_id(env_id)
        if namespace in _NAMESPACES:
            require(*_NAMESPACES[namespace])
        if version is None:
            version = find_highest_version(namespace, name)
        spec = gymnasium.spec(get_env_id(namespace, name, version))
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == module:
            raise ValueError(
                f"Unknown environment id {env_id!r}: {error}. Install that module, or add its "
                "folder to PYTHONPATH."
            ) from None
        raise ValueError(
            f"Unknown environment id {env_id!r}: {str(error).rstrip('.')}. If a package registers "
            'it, import that first or write "package:Id".'
        ) from None
    if str(spec.entry_point).startswith("__main__:"):  # A worker has another `__main__`.
        creator: Any = load_env_creator(str(spec.entry_point))
        return dataclasses.replace(spec, entry_point=creator)
    return spec


def _make_registered(spec: EnvSpec, kwargs: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    # The driver checks order and outputs itself; Gymnasium's two wrappers would only cost time.
    spec = dataclasses.replace(spec, order_enforce=False, disable_env_checker=True)
    try:
        return gymnasium.make(spec, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        if "mujoco" in str(spec.entry_point):
            raise missing_extra("MuJoCo", "mujoco") from error
        raise ImportError(str(error)) from error
