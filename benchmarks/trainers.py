"""Views for other trainers"""

from collections.abc import Iterator

from benchmarks.contenders import foreign
from benchmarks.timing import Contender, Row, compare

TASK, SIZE = "HalfCheetah", 16


def _vec_env(kind: str) -> Contender:
    """Ours is in a process of its own too, since Stable-Baselines3 is not installed here."""
    return foreign("trainers", kind, f"{TASK}-v5", SIZE, module="vec_env")


def stepping() -> Iterator[Row]:
    kinds = ("DummyVecEnv", "SubprocVecEnv")
    peers = {f"Stable-Baselines3 ({kind})": _vec_env(kind) for kind in kinds}
    for backend in ("compiled", "process"):
        yield from compare(f"to_sb3, {SIZE} {TASK}, {backend}", _vec_env(backend), peers)


CASES = [stepping]
