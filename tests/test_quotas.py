"""A container's quotas, read from folders that are laid out as Linux lays them out."""

import math

import pytest

from mindspore_envs import ReplayBuffer
from mindspore_envs.core import quotas, system

V2 = "30 25 0:26 {root} {top}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 25 0:27 {root} {top}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "32 25 0:28 {root} {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    "33 25 0:29 {root} {top}/memory rw - cgroup cgroup rw,memory\n"
)
IN_V1 = "4:memory:/pod/box\n3:cpu,cpuacct:/pod/box\n2:cpuset:/\n0::/\n"
CASES = {
    "version 2, in its own namespace": (
        (V2, "/", "0::/\n"),
        {"v2/cpu.max": "150000 100000", "v2/memory.max": "4096"},
        (1.5, 4096),
    ),
    "version 2, limited from above": (
        (V2, "/", "0::/pod/box\n"),
        {"v2/pod/box/cpu.max": "max 100000", "v2/pod/cpu.max": "50000 100000"}
        | {"v2/pod/box/memory.max": "8192", "v2/pod/memory.max": "4096", "v2/x/memory.max": "1"},
        (0.5, 4096),
    ),
    "version 2, unlimited": (
        (V2, "/", "0::/\n"),
        {"v2/cpu.max": "max 100000", "v2/memory.max": "max"},
        (math.inf, math.inf),
    ),
    "version 1, shown its own part": (
        (V1 + V2, "/pod/box", IN_V1),
        {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}
        | {"memory/memory.limit_in_bytes": "4096"},
        (3, 4096),
    ),
    "version 1, shown the whole tree": (
        (V1, "/", IN_V1),
        {"cpu/pod/box/cpu.cfs_quota_us": "-1", "cpu/pod/box/cpu.cfs_period_us": "100000"}
        | {"memory/memory.limit_in_bytes": str(2**63), "memory/pod/memory.limit_in_bytes": "4096"},
        (math.inf, 4096),
    ),
    "no groups": (("", "", ""), {}, (math.inf, math.inf)),
}


@pytest.mark.parametrize("case", CASES)
def test_the_least_quota_above_the_process_applies(tmp_path, case):
    (mounts, root, groups), files, expected = CASES[case]
    top = tmp_path / "control groups"
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(f"{text}\n")
    if mounts:
        escaped = str(top).replace(" ", r"\040")
        (tmp_path / "mountinfo").write_text(mounts.format(root=root, top=escaped))
        (tmp_path / "cgroup").write_text(groups)
    assert (quotas.cpu_quota(tmp_path), quotas.memory_quota(tmp_path)) == expected


def test_workers_and_memory_checks_follow_the_quotas(build, monkeypatch):
    monkeypatch.setattr(system, "cpu_quota", lambda: 0.5)
    monkeypatch.setattr(system, "memory_quota", lambda: 2**26)
    assert system.usable_cores() == 1
    with pytest.raises(ValueError, match=r"may use 64 MiB of memory\. Lower capacity"):
        ReplayBuffer(build("CartPole-v1", 1), 10**7)
