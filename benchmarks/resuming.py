"""Kill each training example, resume it, and compare its weights with an untouched run's."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"
PPO = "ppo.py --steps 20000 --num-envs 8 --epochs 2"
RUNS = [
    f"{PPO} --env Pendulum-v1 --backend compiled --normalize",
    f"{PPO} --backend process",
    "dqn.py --steps 8000",
    "sac.py --steps 2000",
    "legged.py --steps 20000 --num-envs 16 --film 0",
]


def ends_the_same(run: str, folder: Path) -> bool:
    script, *flags = run.split()

    def command(name: str, *more: str) -> list[object]:
        out = ["--episodes", "1", "--out", folder / name]
        return [sys.executable, EXAMPLES / script, *flags, *out, *more]

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command("untouched"), **quiet):
        # It saves after every round, so the kill may well land in a save.
        with subprocess.Popen(command("killed", "--save-every", "0"), **quiet) as victim:
            while victim.poll() is None and not any(folder.glob("killed/**/run.npz")):
                time.sleep(0.01)
            time.sleep(0.15)
            victim.kill()
        was_cut_short = not any(folder.glob("killed/**/agent.ckpt"))
        resumed = subprocess.run(command("killed", "--resume"), capture_output=True, text=True)
    if not was_cut_short or resumed.returncode or "Resumed after" not in resumed.stdout:
        raise RuntimeError(f"{run} was not killed and resumed.\n{resumed.stdout}{resumed.stderr}")
    first, second = (path.read_bytes() for path in folder.glob("**/agent.ckpt"))
    return first == second


def main() -> None:
    for run in RUNS:
        with tempfile.TemporaryDirectory() as folder:
            is_same = ends_the_same(run, Path(folder))
        print(f"{run}: {'identical' if is_same else 'DIFFERENT'}", flush=True)
        if not is_same:
            sys.exit(1)


if __name__ == "__main__":
    main()
