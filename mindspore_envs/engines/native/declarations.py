"""What is known of a VectorEnv and its wrappers, from their package or their own declarations."""

from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv, VectorObservationWrapper

_KNOWN_PACKAGES = ("gymnasium", "mo_gymnasium", "ale_py", "envpool")
_MOVING = {"reset", "reset_async", "reset_wait", "step", "step_async", "step_wait"}
_HONOURS_MASK = "honours_reset_mask"


def _own_namespaces(layer: Any) -> Iterator[Mapping[str, Any]]:
    """Yield the layer's namespaces that no known package wrote, in Python's order of look-up."""
    yield vars(layer)
    for kind in type(layer).__mro__:
        if kind.__module__.partition(".")[0] not in _KNOWN_PACKAGES:
            yield vars(kind)


def overrides(layer: Any, names: set[str] = _MOVING) -> bool:
    """Return whether a user's code defines any of these methods of the layer."""
    return any(names & namespace.keys() for namespace in _own_namespaces(layer))


def declares_mask(layer: Any) -> bool:
    """Return whether the layer declares `honours_reset_mask`.

    A class's declaration does not cover a subclass that replaces its way to reset, step or observe.
    """
    for namespace in _own_namespaces(layer):
        if namespace.keys() & {_HONOURS_MASK, *_MOVING} or callable(namespace.get("observations")):
            return bool(namespace.get(_HONOURS_MASK))
    return False


def mask_remedy(layer: Any) -> str:
    return (
        'Have its reset start only the rows in options["reset_mask"] and leave the others as they '
        f"are, and declare that with `{type(layer).__name__}.{_HONOURS_MASK} = True`."
    )


def why_not_by_mask(layers: list[Any], simulator_honours_mask: bool) -> str | None:
    """Return why some rows cannot be reset without the others, or `None` if they can."""
    for layer in layers:
        is_known = not overrides(layer) and (layer is not layers[-1] or simulator_honours_mask)
        if not (is_known or declares_mask(layer)):
            name = type(layer).__name__
            return f"{name} is not known to reset some rows alone. {mask_remedy(layer)}"
    return None


def mode_of(layers: list[Any]) -> AutoresetMode:
    """Return the source's autoreset mode. A wrapper with its own step may declare another."""
    env = layers[-1]
    # ALE writes its mode into the `metadata` that every VectorEnv inherits.
    metadata = {} if env.metadata is VectorEnv.metadata else env.metadata or {}
    mode = getattr(env, "autoreset_mode", None) or metadata.get("autoreset_mode")
    if mode is None:
        raise ValueError(
            f"{type(env).__name__} does not say when it starts new episodes. Declare that with "
            f'`{type(env).__name__}.metadata = {{"autoreset_mode": "NextStep"}}`, or with '
            '"SameStep" or "Disabled" in that place.'
        )
    for wrapper in reversed(layers[:-1]):
        resets_in_step = AutoresetMode(mode) == AutoresetMode.SAME_STEP
        if resets_in_step and isinstance(wrapper, VectorObservationWrapper):
            raise ValueError(
                f"{type(wrapper).__name__} does not change the final observations of a VectorEnv "
                'that resets in the same step. Build that with autoreset_mode="NextStep".'
            )
        own, beneath = ((x.metadata or {}).get("autoreset_mode") for x in (wrapper, wrapper.env))
        if own not in (None, beneath) and overrides(wrapper):
            mode = own
    return AutoresetMode(mode)
