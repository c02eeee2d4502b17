"""Atari-sized replay as DQN uses it, against another checkout of this project, such as a release.

python -m benchmarks.replay_against ../release
"""

import argparse
import itertools
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

CALLS, CAPACITY = 32, 50_000
WORK = ["Sampling 32, eager", "Sampling 32, in a graph", "Adding a step of 4, eager"]


def serve() -> None:
    """Do the work that each line names. The checkout is the one on `PYTHONPATH`."""
    import mindspore as ms

    from mindspore_envs import ReplayBuffer, Rollout, make_atari

    with make_atari("ALE/Breakout-v5", 4, seed=0) as env:
        rollout, seen, steps = Rollout(env, lambda _: env.action_space.sample(), 1), env.reset(), []
        for _ in range(250):
            seen, step = rollout(seen)
            steps.append(step)
        buffer = ReplayBuffer(env, CAPACITY, n_step=3, seed=0)
    played = itertools.cycle(steps)
    for _ in range(CAPACITY // 4):
        buffer.add(next(played))

    def sample() -> ms.Tensor:
        return buffer.sample(32)["reward"]

    calls = dict(zip(WORK, [sample, ms.jit(sample), lambda: buffer.add(next(played))], strict=True))
    for line in sys.stdin:
        for _ in range(CALLS):
            result = calls[line.strip()]()
        if result is not None:
            result.asnumpy()
        print(flush=True)


def _server(checkout: Path) -> subprocess.Popen:
    paths = {"PYTHONPATH": str(checkout.resolve())}
    variables = {"GLOG_v": "3", "MS_DEV_JIT_PIPELINE": "0"} | os.environ | paths
    # Run as a script, it would have this folder on its path, where mujoco.py hides that package.
    code = f"import runpy; runpy.run_path({__file__!r}, run_name='__main__')"
    command = [sys.executable, "-c", code, "--serve"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=checkout, env=variables, text=True, bufsize=1, **pipes)


def _contender(server: subprocess.Popen, work: str) -> Callable[[], int]:
    def run() -> int:
        print(work, file=server.stdin)
        if not server.stdout.readline():
            raise SystemExit("A checkout failed. Its error is above.")
        return CALLS

    return run


def main() -> None:
    # Not at the top, since the other checkout runs this file too.
    from benchmarks.timing import compare

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    other = parser.parse_args().checkout
    if not (other / "mindspore_envs").is_dir():
        parser.error(f"{other} has no folder mindspore_envs. Make one with git worktree add.")
    with ExitStack() as stack:
        servers = [stack.enter_context(_server(x)) for x in (Path(__file__).parents[1], other)]
        for work in WORK:
            ours, theirs = (_contender(server, work) for server in servers)
            (row,) = compare(work, ours, {str(other): theirs})
            row.unit = "calls/s"
            print(row)


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main()
