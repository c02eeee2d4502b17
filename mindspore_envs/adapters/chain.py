"""Looking through another library's wrappers, which often forward what they do not define."""

import inspect
from typing import Any

_ABSENT = object()
# What wrappers usually call the environment inside them.
_INNER_NAMES = ("env", "_env", "aec_env", "environment", "_environment")


def defines(layer: Any, name: str) -> bool:
    """Whether the attribute is the object's own, and not one that `__getattr__` fetches."""
    return inspect.getattr_static(layer, name, _ABSENT) is not _ABSENT


def layers_of(source: Any) -> list[Any]:
    """Return `source` and the environments inside it, outermost first."""
    layers = [source]
    for layer in layers:
        for name in _INNER_NAMES:
            inner = getattr(layer, name, None) if defines(layer, name) else None
            if hasattr(inner, "reset") and all(inner is not seen for seen in layers):
                layers.append(inner)
                break
    return layers
