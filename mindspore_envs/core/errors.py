"""The library's exception, and the wording of a missing optional package."""

import importlib
import sys
import traceback as tracebacks
from types import ModuleType
from typing import Literal

# The extras of pyproject.toml that an error may advise.
Extra = Literal[
    "atari", "compiled", "dm-control", "envpool", "host", "mujoco", "ray", "render", "sb3", "xuance"
]


class EnvFailure(RuntimeError):
    """The error for an instance that raised, crashed, hung, or gave a value of the wrong form.

    It is a `RuntimeError`. After one from a step, call `reset` to go on.

    Args:
        message: What failed, and why.
        env_id: The instance's index in its batch. It is `None` where a simulator that batches
            itself failed as a whole.
        traceback: The original traceback as text, or `None` if there was no exception.
        signal: The number of the signal that ended the worker, or `None`.

    Attributes:
        env_id: As the argument.
        traceback: As the argument.
        signal: As the argument.

    Example:
        >>> env = make("CartPole-v1", 2)
        >>> _ = env.reset()
        >>> env.set_attr("total_mass", None, ids=[1])
        >>> try:
        ...     env.step([0, 0])
        ... except EnvFailure as failure:
        ...     print(failure.env_id, "TypeError" in failure.traceback)
        1 True
    """

    def __init__(
        self,
        message: str,
        env_id: int | None = None,
        traceback: str | None = None,
        signal: int | None = None,
    ) -> None:
        super().__init__(message)
        self.env_id = env_id
        self.traceback = traceback
        self.signal = signal


class WorkerLost(EnvFailure):
    """A failure that ended a worker, and so lost the episodes of its other instances too."""


class NotResumed(EnvFailure, ValueError):
    """The failure to play a saved episode again. The running instances were not touched."""


class Misfit(ValueError):
    """The error for a value that does not have the structure, shape or range of its space."""


def failure_from(error: Exception, env_id: int | None, activity: str) -> EnvFailure:
    """Return the `EnvFailure` for an exception that came out of a simulator during `activity`."""
    who = "The simulator" if env_id is None else f"Instance {env_id}"
    text = "".join(tracebacks.format_exception(error))
    if isinstance(error, Misfit):
        remedy = "Correct the output, or the space that declares it."
        return EnvFailure(f"{who} failed in {activity}: {error} {remedy}", env_id, text)
    summary = f"{who} failed in {activity}: {type(error).__name__}: {error}"
    return EnvFailure(f"{summary}\n\n{text}", env_id, text)


def missing_extra(package: str, extra: Extra) -> ImportError:
    return ImportError(
        f"This needs {package}, which is not installed. Install the `{extra}` extra of "
        f'mindspore_envs: pip install ".[{extra}]" in its checkout.'
    )


def require(module: str, extra: Extra) -> ModuleType:
    """Import an optional package, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name in sys.stdlib_module_names:  # No extra brings what this system lacks.
            raise
        raise missing_extra(error.name or module, extra) from error
