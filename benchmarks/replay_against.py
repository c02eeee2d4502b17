"""Sampling Atari transitions, against another checkout of this project, such as a release.

python -m benchmarks.replay_against ../release
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

BATCH, CALLS, CAPACITY = 32, 32, 50_000


def serve() -> None:
    """Sample in the mode that each line names. The checkout is the one on `PYTHONPATH`."""
    import mindspore as ms

    from mindspore_envs import ReplayBuffer, Rollout, make_atari

    with make_atari("ALE/Breakout-v5", 4, seed=0) as env:
        played = Rollout(env, lambda _: env.action_space.sample(), 250)(env.reset())[1]
        buffer = ReplayBuffer(env, CAPACITY, n_step=3, seed=0)
    while buffer.size() < CAPACITY:
        buffer.add(played)

    def sample() -> ms.Tensor:
        return buffer.sample(BATCH)["reward"]

    modes = {"eager": sample, "in a graph": ms.jit(sample)}
    for line in sys.stdin:
        for _ in range(CALLS):
            modes[line.strip()]().asnumpy()
        print(flush=True)


def _server(checkout: Path) -> subprocess.Popen:
    paths = {"PYTHONPATH": str(checkout.resolve())}
    variables = {"GLOG_v": "3", "MS_DEV_JIT_PIPELINE": "0"} | os.environ | paths
    # Run as a script, it would have this folder on its path, where mujoco.py hides that package.
    code = f"import runpy; runpy.run_path({__file__!r}, run_name='__main__')"
    command = [sys.executable, "-c", code, "--serve"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=checkout, env=variables, text=True, bufsize=1, **pipes)


def _contender(server: subprocess.Popen, mode: str) -> Callable[[], int]:
    def run() -> int:
        print(mode, file=server.stdin)
        if not server.stdout.readline():
            raise SystemExit("A checkout could not sample. Its error is above.")
        return CALLS * BATCH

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
        for mode in ("eager", "in a graph"):
            ours, theirs = (_contender(server, mode) for server in servers)
            print(*compare(f"Sampling {BATCH} of Atari, {mode}", ours, {str(other): theirs}))


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main()
