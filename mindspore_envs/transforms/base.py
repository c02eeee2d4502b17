"""What a library wrapper cell does to an environment's results, with no MindSpore in it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mindspore_envs.core.nests import Array
from mindspore_envs.spaces.field import Shape
from mindspore_envs.transforms.moments import Moments, Switch

Statistics = tuple[Moments, ...]
# What a transform holds of each instance. Its keys are part of a saved state.
Memory = dict[str, Array]


class Rows(NamedTuple):
    """The results of some instances over time. A step, or a reset, has a time axis of length one.

    Attributes:
        observation: An array for each field of the observation.
        starts: Whether the observation is the first of an episode.
        done: The steps' `done`, or `None` if no step was taken. A row that does not start an
            episode is then one that is being shown again.
        reward: The rewards, or `None` if no step was taken or nobody needs them.
        final: The fields of `next_observation`, or `None` if they equal the observation's or nobody
            needs them.
        info: The flags of the info that the transforms read.
    """

    observation: list[Array]
    starts: Any = None
    done: Any = None
    reward: Any = None
    final: list[Array] | None = None
    info: Mapping[str, Array] = {}


class Transform:
    """The base class for the arithmetic of a wrapper cell.

    `apply` and `learn` write to nothing, so they run wherever their arguments can be sent. Each is
    given the memory of the instances in `rows`, and returns the entries that are new.

    Attributes:
        title: The name of its memory in a saved state, which must therefore never change.
        reads: The keys of info that it needs, if the environment has them.
        shapes: The feature shape of each of its statistics.
        arguments: The constructor's arguments that the memory's shapes do not show. A saved state
            must have the same.
        optional_memory: The keys of its memory that a state saved by an earlier release may lack.
        memory: What it remembers of all the instances. Only a `Pipeline` changes it.
    """

    title = ""
    arguments: tuple[tuple[str, float], ...] = ()
    reads: tuple[str, ...] = ()
    shapes: tuple[Shape, ...] = ()
    optional_memory: frozenset[str] = frozenset()
    changes_observations = False
    changes_actions = False

    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def apply(self, rows: Rows, statistics: Statistics, memory: Memory) -> tuple[Rows, Memory]:
        """Return the rows as the policy sees them, and the new entries of the memory."""
        return rows, {}

    def learn(
        self, rows: Rows, statistics: Statistics, memory: Memory
    ) -> tuple[Statistics, Memory]:
        """Return the statistics with these raw rows counted, and the new entries of the memory."""
        return statistics, {}

    def check(self, statistics: Statistics) -> None:
        """Raise `ValueError` if it cannot work with these statistics. Nothing has moved yet."""

    def check_branching(self) -> None:
        """Raise `ValueError` if it cannot serve instances that are restored from a snapshot."""

    def act(self, action: list[Array]) -> list[Array]:
        """Turn the fields of the policy's action into those that the instances are given."""
        return action

    def resume(self, rows: Rows, statistics: Statistics, saved: Memory) -> tuple[Rows, Memory]:
        """Do as `apply` does for a restored observation, which the user may have edited."""
        return self.apply(rows, statistics, saved)


class Normalizer(Transform):
    """A transform that learns statistics. A replay buffer stores its input, and applies it later.

    Attributes:
        switch: Freezes this normaliser alone.
        switches: Each freezes one of its statistics, which other normalisers may share.
        is_needed: Whether anyone looks at its output.
        warmup: It changes nothing until it has counted more than this many rows.
        raw: Its input in the last step or rollout. It is `None` until `RawValues` needs it.
        shown: Its output for that input, if it `keeps_shown` and that was a single step. Otherwise
            it is empty.
    """

    is_needed = True
    keeps_shown = False
    warmup = 0
    raw: dict[str, Array] | None = None

    def __init__(self, memory: Memory) -> None:
        super().__init__(memory)
        self.shown: dict[str, Array] = {}
        self.switch = Switch()
        self.switches: tuple[Switch, ...] = ()

    @property
    def frozen(self) -> bool:
        return not any(map(self.learns, range(len(self.switches))))

    def learns(self, index: int) -> bool:
        """Whether it still updates the statistics at this index."""
        return not (self.switch.is_frozen or self.switches[index].is_frozen)

    def check(self, statistics: Statistics) -> None:
        for moments in statistics:
            if moments.size:
                return
        if self.frozen and self.is_needed:
            raise ValueError(
                "This normaliser has no statistics, and is frozen, as `evaluate` and share= make "
                "it. First load a checkpoint into a Cell that holds it, or let it learn: reset and "
                "step the environment that it shares with, or this one after unfreeze()."
            )

    def check_branching(self) -> None:
        if not self.frozen:
            raise ValueError(
                "restore needs this normaliser to be frozen, or it would learn from imagined "
                "steps. Build it with share= the real environment's, or call its freeze()."
            )

    def merged(self, statistics: Statistics, index: int, samples: Array) -> Moments:
        return statistics[index].merged(samples) if self.learns(index) else statistics[index]

    def blank_raw(self) -> dict[str, Array]:
        """Return arrays with the shapes and dtypes of those of `raw_of`, but no time axis."""
        raise NotImplementedError

    def raw_of(self, rows: Rows, memory: Memory, is_shown: bool = False) -> dict[str, Array]:
        """Return copies of the values that `apply` replaces, in the transitions that end at `rows`.

        Their keys are `reward`, or `observation.<n>` and `next_observation.<n>` for field `n`. With
        `is_shown`, `rows` are those that `apply` gave, and so are the copies.
        """
        raise NotImplementedError
