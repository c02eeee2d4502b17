"""Running a program on a stand-in device, within a time limit."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_on(device, *command, cwd, seconds=120, check=True, variables=None):
    """Run a script, or `-m` and a module, on "Ascend", "Ascend910A", "GPU" or "CPU".

    It gives the `CompletedProcess`, and fails if the program outlasts `seconds`, or ends with an
    error while `check` is set. `variables` are added to the environment.
    """
    command = [sys.executable, "-m", "tests.devices.stand_ins", device, *map(str, command)]
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths} | (variables or {})
    # Reading a pipe would also wait for any process that the program has left behind.
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            command, cwd=cwd, env=environment, stdout=out, stderr=errors, start_new_session=True
        )
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
        finally:
            if hung := process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        done = subprocess.CompletedProcess(command, process.returncode, _text(out), _text(errors))
    assert not hung, f"Still running on {device} after {seconds} s.\n{done.stdout}{done.stderr}"
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def script_on(device, text, folder, **options):
    """`run_on` for the text of a script. MindSpore compiles only what has a source file."""
    (folder / "script.py").write_text(textwrap.dedent(text))
    return run_on(device, "script.py", cwd=folder, **options)


def _text(file):
    file.seek(0)
    return file.buffer.read().decode(errors="replace")
