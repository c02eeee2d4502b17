"""A ring as the arrays of a saved state, and back."""

from typing import Any

import numpy as np

from mindspore_envs.core import stored
from mindspore_envs.core.nests import Array, blank
from mindspore_envs.replay.ring import Ring, Steps

MOST_ADDED = 2**62
_DAMAGED = "The state is damaged: its counts, flags and links do not agree. Use an earlier save."
# In formats 1 and 2, `ends` is this if the next observation is in the next row. Other values are
# the numbers of final observations, which wrap round.
_GOES_ON, _FINAL_NUMBERS = -1, 2**30
_STEPS_AT_A_TIME = 256


def _numbered(title: str, fields: list[Array]) -> dict[str, Array]:
    return {f"{title}.{at}": field for at, field in enumerate(fields)}


def _listed(state: dict[str, Any], title: str, like: list[Array]) -> list[Array]:
    return [state[key] for key in _numbered(title, like)]


def _blanks(count: int, cells: list[Array]) -> list[Array]:
    return [blank((count, *cell.shape), cell.dtype) for cell in cells]


def _columns(ring: Ring, added: int) -> dict[str, Array]:
    columns = {"reward": ring.reward, "stops": ring.stops, "cuts": ring.cuts}
    columns |= {"is_real": ring.is_real, "links": ring.links}
    columns |= _numbered("observation", ring.observation) | _numbered("action", ring.action)
    columns |= _numbered("extras", ring.extras)
    return {key: column[:added] for key, column in columns.items()} | {"may_go_on": ring.may_go_on}


def largest_state(ring: Ring, example: Steps) -> list[Array]:
    """Return arrays as large as a saved state can be, in any format.

    At worst, no two observations share anything.
    """
    seen = _blanks(2 * ring.slots, example.observation)
    return [*_columns(ring, ring.slots).values(), *ring.observation, *seen]


def state_of(ring: Ring) -> dict[str, Array]:
    """Return the ring's saved state. The pools' rows in use are numbered anew, with no gaps.

    `live` is what `added` was after the latest live steps.
    """
    state = {key: column.copy() for key, column in _columns(ring, ring.added).items()}
    links = state["links"]
    finals, numbers = ring.finals.saved(ring.finals_in_use())
    links[links < 0] = ~numbers[~links[links < 0]]
    counts = {"added": ring.added, "live": ring.newest + ring.width, "finals": len(finals[0])}
    for at, stacks in ring.stacks.items():
        (frames,), numbers = stacks.pool.saved(ring.frames_in_use(at))
        state[f"frame.{at}"], counts[f"frames.{at}"] = frames, len(frames)
        indices, finals[at] = state[f"observation.{at}"], numbers[finals[at]]
        indices[links != 0], indices[links == 0] = numbers[indices[links != 0]], 0
    return state | _numbered("final", finals) | {key: np.array(x) for key, x in counts.items()}


def checked(ring: Ring, found: dict[str, Any], more: dict[str, Array]) -> dict[str, Any]:
    """Check a saved state against the ring, and return its arrays and counts.

    `more` has the columns that the state holds besides the ring's.
    """
    most = {"added": MOST_ADDED, "live": MOST_ADDED, "finals": ring.slots}
    most |= {f"frames.{at}": 2 * ring.observation[at].size for at in ring.stacks}
    counts = {key: stored.count_in(found, key, most[key]) for key in most}
    pools = _numbered("final", _blanks(counts["finals"], [x[0, ...] for x in ring.observation]))
    for at, stacks in ring.stacks.items():
        (pools[f"frame.{at}"],) = _blanks(counts[f"frames.{at}"], [stacks.frame])
    columns = _columns(ring, counts["added"]) | pools | more
    state = stored.columns_from(found, columns, most) | counts
    if not _is_consistent(ring, state):
        raise ValueError(_DAMAGED)
    return state


def _is_consistent(ring: Ring, state: dict[str, Any]) -> bool:
    """Return whether only held slots are filled, and all that they refer to is in the state."""
    added, is_real = state["added"], state["is_real"]
    numbers = np.arange(max(0, added - ring.capacity), added, dtype=np.int64)
    links, instances = state["links"][numbers % ring.slots], numbers - state["live"] + ring.width
    is_newest = (instances >= 0) & (instances < ring.width)
    return (
        state["live"] <= added
        and state["finals"] >= ring.width
        and np.count_nonzero(links) == np.count_nonzero(state["links"]) == len(links)
        and np.count_nonzero(is_real[numbers % ring.slots]) == np.count_nonzero(is_real)
        and bool((numbers + links < added).all())
        and bool(is_real[(numbers + links)[links > 0] % ring.slots].all())
        and np.array_equal(~links[is_newest], instances[is_newest])
        and np.array_equal(
            np.sort(~links[(links < 0) & ~is_newest]), np.arange(ring.width, state["finals"])
        )
        and all(
            ((indices >= 0) & (indices < state[f"frames.{at}"])).all()
            for at in ring.stacks
            for indices in (state[f"observation.{at}"], state[f"final.{at}"])
        )
    )


def restore(ring: Ring, state: dict[str, Any]) -> None:
    ring.is_real[: ring.added], ring.links[: ring.added] = False, 0
    ring.added, ring.size = state["added"], np.count_nonzero(state["is_real"])
    ring.newest = state["live"] - ring.width
    for key, column in _columns(ring, ring.added).items():
        column[...] = state[key]
    ring.finals.restore(_listed(state, "final", ring.observation))
    for at, stacks in ring.stacks.items():
        stacks.pool.restore([state[f"frame.{at}"]])


def checked_rows(
    ring: Ring, example: Steps, found: dict[str, Any], more: dict[str, Array]
) -> dict[str, Any]:
    """Do as `checked` does for formats 1 and 2, which store whole observations in whole rows."""
    most = {"added": MOST_ADDED, "first_final": _FINAL_NUMBERS - 1, "finals": ring.slots}
    counts = {key: stored.count_in(found, key, most[key]) for key in most}
    added, width = counts["added"], ring.width
    cells = {"reward": example.reward, "stops": example.stops, "is_real": example.is_real}
    cells |= _numbered("observation", example.observation) | _numbered("action", example.action)
    cells["ends"] = blank((), np.int32)
    used = _blanks(min(ring.slots, added + width), list(cells.values()))
    columns = dict(zip(cells, used, strict=True)) | {"newest_ends": blank((width,), bool)}
    columns |= _numbered("final", _blanks(counts["finals"], example.observation))
    state: dict[str, Any] = stored.columns_from(found, columns | more, most) | counts

    numbers = np.arange(max(0, added - ring.capacity), added, dtype=np.int64)
    ends, is_real = (state[key][numbers % ring.slots] for key in ("ends", "is_real"))
    queued = (counts["first_final"] + np.arange(counts["finals"], dtype=np.int64)) % _FINAL_NUMBERS
    if (
        added % width
        or np.count_nonzero(is_real) != np.count_nonzero(state["is_real"])
        or not np.array_equal(ends[ends != _GOES_ON], queued)
    ):
        raise ValueError(_DAMAGED)
    return state


def add_rows(ring: Ring, state: dict[str, Any]) -> None:
    """Fill a new ring from what `checked_rows` gave. Each transition keeps its number."""
    ring.added = max(0, state["added"] - ring.capacity)
    rows = np.arange(ring.added, state["added"], dtype=np.int64).reshape(-1, ring.width)
    at_a_time = -(-_STEPS_AT_A_TIME // ring.width)
    for start in range(0, len(rows), at_a_time):
        ring.add(_steps_in_rows(ring, state, rows[start : start + at_a_time]), is_live=True)


def _steps_in_rows(ring: Ring, state: dict[str, Any], numbers: Array) -> Steps:
    slots, after = numbers % ring.slots, (numbers + ring.width) % ring.slots
    seen = _listed(state, "observation", ring.observation)
    following, ends = [field[after] for field in seen], state["ends"][slots] != _GOES_ON
    indices = (state["ends"][slots][ends] - state["first_final"]) % _FINAL_NUMBERS
    for field, finals in zip(following, _listed(state, "final", seen), strict=True):
        field[ends] = finals[indices]
    ends |= (numbers + ring.width >= state["added"]) & state["newest_ends"]
    is_real = state["is_real"][slots]
    return Steps(
        observation=[field[slots] for field in seen],
        next_observation=following,
        action=[field[slots] for field in _listed(state, "action", ring.action)],
        extras=[],
        reward=state["reward"][slots],
        ends=ends | ~is_real,
        cuts=np.zeros_like(ends),
        stops=state["stops"][slots],
        is_real=is_real,
    )
