"""Timing contenders in turn, so that a noisy machine treats them alike."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Iterable

import numpy as np

from mindspore_envs.core.system import usable_cores

CORES = usable_cores()
# Slow simulators get eight instances a core, so that every core of a large machine has work.
SLOW_BATCH = 8 * CORES
ROUNDS = 15
TURN_SECONDS = 0.08
# Lets the last contender's threads stop spinning.
PAUSE_SECONDS = 0.01

# Does some work, waits until it is done, and returns the number of environment steps in it.
Contender = Callable[[], int]


@dataclasses.dataclass
class Row:
    work: str
    peer: str
    ours: float
    theirs: float
    ratios: list[float]
    unit: str = "steps/s"
    # What follows our figure, and the peer's.
    notes: tuple[str, ...] = ("", "")

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    @property
    def quartiles(self) -> list[float]:
        return np.quantile(self.ratios, [0.25, 0.75]).tolist()

    def __str__(self) -> str:
        low, high = self.quartiles
        spread = f" ({low:.2f} to {high:.2f})" if len(self.ratios) > 1 else ""
        ours = f"{self.ours:,.0f} {self.unit}{self.notes[0]}"
        cells = [self.work, ours, self.peer, f"{self.theirs:,.0f}{self.notes[1]}"]
        return f"| {' | '.join(cells)} | **{self.ratio:.2f}**{spread} |"


def _rate(contender: Contender) -> float:
    time.sleep(PAUSE_SECONDS)
    steps, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < TURN_SECONDS:
        steps += contender()
    return steps / elapsed


def compare(work: str, ours: Contender, peers: dict[str, Contender]) -> list[Row]:
    """One row a peer. Each ratio compares two turns of the same round.

    Of several set-ups of one peer, such as "gymnax (rbg)", only the fastest gets a row.
    """
    contenders = [ours, *peers.values()]
    for contender in contenders * 2:
        contender()
    own, *others = zip(*[[_rate(each) for each in contenders] for _ in range(ROUNDS)], strict=True)
    rows = [
        Row(
            work,
            name,
            statistics.median(own),
            statistics.median(rates),
            [mine / theirs for mine, theirs in zip(own, rates, strict=True)],
        )
        for name, rates in zip(peers, others, strict=True)
    ]
    fastest: dict[str, Row] = {}
    for row in rows:
        peer = row.peer.partition(" (")[0]
        fastest[peer] = min(row, fastest.get(peer, row), key=lambda row: row.ratio)
    return list(fastest.values())


def rows_of(case: Callable[[], Iterable[Row]], rounds: int) -> list[Row]:
    global ROUNDS
    ROUNDS = rounds
    return list(case())
