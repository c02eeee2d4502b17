"""The CPU and memory quotas of a container, which Linux keeps in control groups."""

import contextlib
import functools
import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_THIS_PROCESS = Path("/proc/self")


@functools.cache
def cpu_quota(process: Path = _THIS_PROCESS) -> float:
    """Return how many cores' worth of time the process may use, or infinity without a quota."""
    quotas = [math.inf]
    for group in _groups_of(process, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            if len(numbers := _numbers_in(group, names)) == 2:
                quotas.append(numbers[0] / numbers[1])
    return min(quotas)


@functools.cache
def memory_quota(process: Path = _THIS_PROCESS) -> float:
    """Return how many bytes the process may use, or infinity without a quota."""
    quotas = [math.inf]
    for group in _groups_of(process, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            quotas += _numbers_in(group, [name])
    return min(quotas)


def _numbers_in(group: Path, names: list[str]) -> list[int]:
    """Return the positive numbers in a control group's files.

    That leaves out "no limit", which version 1 writes as -1 and version 2 as `max`.
    """
    words = [word for name in names for word in _text_of(group / name).split()]
    return [int(word) for word in words if word.isdecimal() and int(word)]


def _groups_of(process: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of the process's group and those above it, whose limits all apply."""
    paths = {}
    for found in re.finditer(r"(?m)^\d+:(.*?):(.*)$", _text_of(process / "cgroup")):
        # Version 2 has one tree for all controllers, and names none.
        if not found[1] or controller in found[1].split(","):
            paths["cgroup" if found[1] else "cgroup2"] = PurePosixPath(found[2])
    mounts = r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    for root, mount, kind, options in re.findall(mounts, _text_of(process / "mountinfo")):
        if kind in paths and (kind == "cgroup2" or controller in options.split(",")):
            # A container is often shown only its own part of the tree.
            inside = PurePosixPath()
            with contextlib.suppress(ValueError):
                inside = paths[kind].relative_to(_unescaped(root))
            if ".." not in inside.parts:
                yield from (Path(_unescaped(mount), each) for each in (inside, *inside.parents))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)


def _text_of(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
