"""The Actors and the Parameters that a policy holds."""

import inspect
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from mindspore import Parameter, nn

from mindspore_envs.bridge.export.flat import cells_of
from mindspore_envs.bridge.function import returns_nothing
from mindspore_envs.bridge.parameters import load_in_place
from mindspore_envs.bridge.stateful import StatefulFunction
from mindspore_envs.cells.policy.actor import Actor, internals_of, is_lone_actor
from mindspore_envs.policy.sampling import set_apart


def cells_in(policy: Any) -> list[nn.Cell]:
    """Return the Cells of a policy, or of the Cell whose method it is.

    That includes those in plain lists, tuples and dicts.
    """
    owner = getattr(policy, "__self__", policy)
    cells = cells_of(owner) if isinstance(owner, nn.Cell) else []
    for cell in cells:  # The list grows, so the Cells that are found are searched too.
        for value in vars(cell).values():
            items = value.values() if type(value) is dict else value
            if type(value) in (dict, list, tuple):
                found = cells_of(*[item for item in items if isinstance(item, nn.Cell)])
                cells += [each for each in found if each not in cells]
    return cells


def parameters_in(cells: Iterable[nn.Cell]) -> list[Parameter]:
    """Return these Cells' own Parameters, each once, without those of their children."""
    return list({id(x): x for cell in cells for x in cell.get_parameters(expand=False)}.values())


def ready_for_graphs(cells: list[nn.Cell]) -> None:
    """Make checkpoints load into these Cells' Parameters in place, and rename any that clash.

    The oldest Actor keeps its names. The others get a number before theirs, which MindSpore
    overlooks when it loads their checkpoints into a new Actor.
    """
    actors = sorted(
        (x for x in cells if isinstance(x, Actor)), key=lambda x: internals_of(x).number
    )
    parameters = parameters_in([*cells_of(*actors), *cells])
    taken, seen = {parameter.name for parameter in parameters}, set()
    for parameter in parameters:
        load_in_place(parameter)
        if (name := parameter.name) in seen:
            names = (f"{number}.{name}" for number in itertools.count(1))
            parameter.name = next(each for each in names if each not in taken)
            taken.add(parameter.name)
        seen.add(name)


def arguments_of(policy: Any) -> Mapping[str, inspect.Parameter]:
    """Return the arguments in the signature of a policy, or of a lone Actor's network."""
    policy = policy.network if is_lone_actor(policy) else policy
    return inspect.signature(getattr(policy, "construct", policy)).parameters


def check_takes(policy: Any, has_context: bool) -> None:
    """Raise if the policy needs a context and is given none, or is given one and takes none."""
    arguments = arguments_of(policy)
    if "context" in arguments:
        if not has_context and arguments["context"].default is inspect.Parameter.empty:
            raise TypeError("This policy needs a context. Pass context= to the call.")
    elif has_context and all(x.kind is not x.VAR_KEYWORD for x in arguments.values()):
        raise TypeError(
            "This policy takes no context. Add an argument named context to it, or to the network "
            "of an Actor, or leave context= out."
        )


def stream_separator(cells: Iterable[nn.Cell]) -> StatefulFunction | None:
    """Return an operator that reseeds Actors with equal streams, or `None` for under two Actors.

    Streams are equal if they had one seed, or if one was loaded from another's checkpoint. The
    Actors would then draw the same noise.
    """
    streams = [cell.stream for cell in cells if isinstance(cell, Actor)]
    return StatefulFunction(set_apart, returns_nothing, streams) if len(streams) > 1 else None
