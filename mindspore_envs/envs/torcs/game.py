"""Starting a game of our own, and ending that process and no other."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import IO

from mindspore_envs.core.errors import EnvFailure
from mindspore_envs.envs.torcs import ports
from mindspore_envs.envs.torcs.protocol import NUM_ROBOTS
from mindspore_envs.envs.torcs.race import find_track, write_race

LOOPBACK = "127.0.0.1"
_ENGINE_SETTINGS = "config/raceengine.xml"
# For a game that has SCR's `-t`, whose value must fit a C int. Others ignore the flag.
_WAIT_MICROSECONDS = 2_000_000_000
_LOG_TAIL_BYTES = 2000


class Game:
    """Holds one of the server's ports from now until `close`. Each race is a new process."""

    def __init__(
        self, lib_dir: Path, data_dir: Path, track: str, laps: int, first_port: int
    ) -> None:
        self._lib_dir, self._data_dir, self._laps = lib_dir, data_dir, laps
        _check_installed(lib_dir, data_dir)
        self._track = find_track(data_dir, track)
        self._robot, self._claim = _claim_robot(first_port)
        self.address = LOOPBACK, first_port + self._robot
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None

    def start(self, timeout: float) -> None:
        """Returns when the game itself holds its port, so that no stranger is greeted."""
        self.stop()
        # The game has read its files by then. With the folder gone, a kill leaves nothing behind.
        with tempfile.TemporaryDirectory(prefix="torcs-") as folder:
            pid = self._spawn(Path(folder))
            deadline = time.monotonic() + timeout
            while not ports.is_held_by(pid, self.address[1]):
                self.check_alive()
                if time.monotonic() > deadline:
                    self.stop()
                    raise EnvFailure(
                        f"TORCS did not open port {self.address[1]} within {timeout:g} s. Raise "
                        "timeout, or set first_port to the one that scr_server was built with."
                    )
                time.sleep(0.005)

    def _spawn(self, folder: Path) -> int:
        (folder / _ENGINE_SETTINGS).parent.mkdir()
        shutil.copyfile(self._data_dir / _ENGINE_SETTINGS, folder / _ENGINE_SETTINGS)
        race = folder / "race.xml"
        # With a lap to spare, the game still sends the sensors at the end of the last one.
        write_race(race, self._track, self._robot, self._laps + 1)
        paths = ["-l", folder, "-L", self._lib_dir, "-D", self._data_dir, "-r", race]
        libraries = filter(None, [str(self._lib_dir / "lib"), os.environ.get("LD_LIBRARY_PATH")])
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        theirs, ours = os.pipe()
        self._parent_pipe = os.fdopen(ours, "wb")
        with os.fdopen(theirs, "rb") as parent_pipe:
            self._process = subprocess.Popen(
                [self._lib_dir / "torcs-bin", *map(str, paths), "-t", str(_WAIT_MICROSECONDS)],
                cwd=self._data_dir,
                env=os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(libraries)},
                stdin=parent_pipe,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,  # Ctrl-C at a prompt must not end the race.
            )
            # The kernel kills the game when our end closes, as it does however this process dies.
            fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, self._process.pid)
            fcntl.fcntl(parent_pipe, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC)
        return self._process.pid

    def check_alive(self) -> None:
        if self._process and self._log and (code := self._process.poll()) is not None:
            size = os.fstat(self._log.fileno()).st_size
            tail = os.pread(self._log.fileno(), _LOG_TAIL_BYTES, max(size - _LOG_TAIL_BYTES, 0))
            how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
            raise EnvFailure(
                f"TORCS {how}. Call reset to start it again. "
                f"Its last output was: {tail.decode(errors='replace').strip() or 'nothing'}"
            )

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._parent_pipe.close()
        if self._log:
            self._log.close()
        self._process = self._log = None

    def close(self) -> None:
        self.stop()
        self._claim.close()


def _check_installed(lib_dir: Path, data_dir: Path) -> None:
    robot = lib_dir / "drivers/scr_server/scr_server.so"
    for file in (lib_dir / "torcs-bin", robot, data_dir / _ENGINE_SETTINGS):
        if not file.is_file():
            raise ValueError(
                f"{file} is missing. Install TORCS and its scr_server driver as docs/torcs.md "
                "says, or give their folders as lib_dir and data_dir."
            )


def _claim_robot(first_port: int) -> tuple[int, socket.socket]:
    """A robot's index sets its port."""
    for robot in range(NUM_ROBOTS):
        port = first_port + robot
        if not ports.sockets_on(port) and (claim := ports.claim((LOOPBACK, port))):
            return robot, claim
    raise ValueError(
        f"scr_server has {NUM_ROBOTS} ports, from {first_port}, and all are in use. Lower "
        "num_envs, or close other TORCS environments."
    )
