"""Playing saved episodes again on new instances, and checking that they arrive where they were."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any, NoReturn, Protocol

import numpy as np

from mindspore_envs.batch.engine import Ids
from mindspore_envs.batch.episodes import Totals
from mindspore_envs.batch.table import Table
from mindspore_envs.core import plain
from mindspore_envs.core.errors import NotResumed
from mindspore_envs.core.nests import Array
from mindspore_envs.engines.python.carried import Attributes, can_be_saved
from mindspore_envs.engines.python.instances import Instance, Instances, simulators_in
from mindspore_envs.engines.python.journal import Journal, Record, restore_generators, states_of

_SAVE = (
    "If an attribute lasts from one episode to the next, declare it in the class {kind}, as in "
    "saved_attributes = {names}, and save again."
)
_REWRITE = (
    "A {unfit} cannot be saved. If it lasts from one episode to the next, keep its state in "
    "numbers, such as an index into a list, or name a property with a setter in saved_attributes, "
    "and save again."
)
_LEAVE_OUT = (
    "If it has no effect on later episodes, declare unsaved_attributes = {names} in the class "
    "{kind}, and this state will load. For another library's class, assign that in the factory. "
    "Otherwise, build the environment as it was when you saved."
)
_MOST_NAMES = 16


class Replayable(Protocol):
    """What `play_again` needs of a serial engine with autoreset off.

    The engine's journal fills again as the episodes are played.
    """

    instances: Instances
    table: Table
    totals: Totals
    seeds: dict[int, int]

    def reset(self, ids: Ids, options: dict[str, object] | None) -> None: ...

    def step(self, ids: Ids) -> None: ...

    def start_next(self, ended: Array) -> None: ...

    def set_attr(self, name: str, value: object, ids: Ids) -> None: ...


@contextlib.contextmanager
def global_generators_kept() -> Iterator[None]:
    """Restore `np.random` and `random` after the block, since running instances may use them."""
    numpys, pythons = np.random.get_state(), random.getstate()  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(numpys)  # noqa: NPY002
        random.setstate(pythons)


def _global_states() -> Any:
    _, words, *rest = np.random.get_state()  # noqa: NPY002
    return np.asarray(words).tobytes(), rest, random.getstate()


def play_again(engine: Replayable, journal: Journal, row: int, record: Record) -> None:
    """Play a saved episode on one instance, and raise `NotResumed` if the results differ."""
    episode, env, attributes = record.episode, engine.instances.envs[row], journal.attributes[row]
    env_id = engine.instances.first_id + row

    def refuse(problem: str) -> NoReturn:
        raise NotResumed(f"Instance {env_id} {problem}", env_id)

    for name, value in episode.settings.items():
        engine.set_attr(name, value, np.array([row]))
    restore_generators(env, episode.generators or record.generators)
    if episode.carried:
        attributes.restore(episode.carried)
    if not episode.has_begun:
        return
    is_fresh = episode.carried or episode.seed is not None
    lacking, before = {} if is_fresh else attributes.beyond_np_random(), _global_states()
    _play(engine, row, record)
    # A generator that the reset has replaced owes nothing to earlier episodes.
    if lost := [k for k, x in attributes.beyond_np_random().items() if lacking.get(k, k) is x]:
        refuse(
            f"carries {lost[0]} between episodes, which a state of format 1 does not hold. Load "
            "your checkpoint alone, and call reset."
        )
    if _global_states() != before:
        refuse(
            "draws from np.random or random, whose state belongs to the whole process. Draw from "
            "self.np_random instead."
        )
    seen = zip(engine.table.observation, record.observation, strict=True)
    paid, steps = engine.totals.returns[row], engine.totals.lengths[row]
    checks = {
        "observation": all(np.array_equal(now[row], then, True) for now, then in seen),
        "totals": _same_sum(paid, record.totals[0]) and steps == record.totals[1],
        "rewards": record.paid is None or _same_sum(journal.paid[row], record.paid),
        "generator": plain.to_text(states_of(env)) == plain.to_text(record.generators),
    }
    saved, now = record.checksums or {}, {}
    if record.checksums is not None:
        is_earlier = record.format_version == 2
        now = attributes.checksums_of_format_2() if is_earlier else attributes.checksums()
    paths = attributes.differences(saved, now)
    hidden = {x: name for x in paths for name in (now.get(x), saved.get(x)) if type(name) is str}
    wrong = [what for what, is_same in checks.items() if not is_same]
    wrong += [path for path in paths if path not in hidden]
    problems = [
        f"has a {name} in {path}, which cannot be compared with the saved one"
        for path, name in list(hidden.items())[:8]
    ]
    if wrong:
        arrival = f"did not arrive at the saved {', '.join(wrong[:8])}"
        problems.insert(0, f"{arrival} when its episode was played again")
    if problems:
        refuse(f"{', and '.join(problems)}. {_advice(attributes, paths, hidden, env)}")


def _advice(attributes: Attributes, paths: list[str], hidden: dict[str, str], env: Instance) -> str:
    """Return the remedy for the attributes at `paths`, which differ or cannot be compared."""
    if not paths:
        kind, names = _full_name(type(simulators_in(env)[-1])), '("name",)'
        return f"{_SAVE} {_LEAVE_OUT}".format(kind=f"{kind} or its wrapper", names=names)
    layer, own = attributes.declaration_for(paths)
    names = ", ".join(f'"{name}"' for name in own[:_MOST_NAMES]) + "," * (len(own) == 1)
    holder, value = attributes.holder_and_value(paths[0])
    unfit = hidden.get(paths[0]) or (not can_be_saved(value) and type(value).__name__)
    advice = f"{_REWRITE if unfit else _SAVE} {_LEAVE_OUT}"
    advice = advice.format(kind=_full_name(layer), names=f"({names})", unfit=unfit)
    if holder is None or type(holder) is layer:
        return advice
    return f"{paths[0]} belongs to a {_full_name(type(holder))}. {advice}"


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _same_sum(now: Any, then: Any) -> bool:
    """Return whether two sums of rewards agree, within a tolerance far below float32's.

    Another release of NumPy may round a sine differently.
    """
    return np.allclose(now, then, rtol=1e-11, atol=0, equal_nan=True)


def _play(engine: Replayable, row: int, record: Record) -> None:
    episode, ids = record.episode, np.array([row])
    engine.seeds = {} if episode.seed is None else {row: episode.seed}
    engine.reset(ids, episode.options)
    changes, length = episode.changes[::-1], len(record.actions[0])
    for time in range(length + 1):
        while changes and changes[-1][0] == time:
            _, name, value = changes.pop()
            if name is None:
                engine.start_next(ids)
            else:
                engine.set_attr(name, value, ids)
        if time < length:
            for column, actions in zip(engine.table.action, record.actions, strict=True):
                column[row] = actions[time]
            engine.step(ids)
