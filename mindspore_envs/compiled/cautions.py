"""Warnings about an environment that runs, but perhaps not as its author meant."""

import inspect
import warnings
from pathlib import Path

from mindspore_envs.compiled.compiler.rows import Group

_PACKAGE = Path(__file__).parent.parent


def warn_of_random_sources(env_name: str, sources: set[str]) -> None:
    if sources:
        _warn(
            f"{env_name} draws from {', '.join(sorted(sources))}, which neither the seed nor a "
            "saved state controls. Draw from the rng that reset and step are given: it has "
            "random, uniform, integers, normal, choice, permutation and shuffle."
        )


def warn_of_tuples(env_name: str, groups: list[Group]) -> None:
    for group in groups:
        if group.was_given_tuple:
            _warn(
                f"{env_name}.observe gives {group.name} as a tuple, whose parts are taken in the "
                f"order {list(group.members)}. Gymnasium may have sorted these keys, and parts of "
                "one shape would be swapped unnoticed. Return a dict, which is matched by name."
            )


def _warn(message: str) -> None:
    """Point at the user's call, however deep in the library this is."""
    frame, level = inspect.currentframe(), 1
    while frame and Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
