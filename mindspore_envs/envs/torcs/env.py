"""TORCS as a Gymnasium environment: its spaces, its reward and its endings."""

import bisect
import contextlib
import math
import os
import socket
import sysconfig
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from mindspore_envs.core.arguments import positive_number, whole_number
from mindspore_envs.core.nests import Array, own_copy
from mindspore_envs.envs.torcs import ports, protocol
from mindspore_envs.envs.torcs.game import LOOPBACK, Game
from mindspore_envs.envs.torcs.link import Link
from mindspore_envs.envs.torcs.protocol import Sensors

_DEBIAN_LIB_DIR = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/torcs"
_DEBIAN_DATA_DIR = "/usr/share/games/torcs"
_LAST_PORT = 65535
_SHIFT_SPEEDS = (50, 80, 110, 140, 170)
_PENALTY = -1.0
_STALL_SPEED, _STEPS_TO_GET_GOING = 5.0, 500


class Torcs(gymnasium.Env[Sensors, Array]):
    """One car in TORCS. The game is started, or joined, at `reset`.

    Args:
        track: The track of a game that is started here; `"g-track-1"` by default.
        laps: An episode is truncated after this many.
        timeout: Seconds that the game may take to start or to answer.
        lib_dir: The folder of `torcs-bin`; Debian's by default.
        data_dir: The folder of `tracks` and `cars`; Debian's by default.
        first_port: The port of the first robot, if `scr_server` was built with another than 3001.
        port: Join the game that waits on this port, and start none.
        host: Where that game runs; this machine by default.
    """

    def __init__(
        self,
        *,
        track: str | None = None,
        laps: int = 1,
        timeout: float = 10.0,
        lib_dir: str | os.PathLike[str] | None = None,
        data_dir: str | os.PathLike[str] | None = None,
        first_port: int | None = None,
        port: int | None = None,
        host: str | None = None,
    ) -> None:
        self.observation_space: spaces.Space[Any] = spaces.Dict(
            {
                name: spaces.Box(-np.inf, np.inf, shape, np.float32)
                for name, shape in protocol.SENSOR_SHAPES.items()
            }
        )
        self._lowest = np.array([-1, 0, 0], np.float32)
        self.action_space = spaces.Box(self._lowest, np.ones(3, np.float32))
        self._laps = whole_number("laps", laps)
        self._timeout = positive_number("timeout", timeout)
        self._sensors: Sensors | None = None
        self._steps = 0
        self._pid, self._is_closed = os.getpid(), False
        self._held = contextlib.ExitStack()
        self._game: Game | None = None
        if port is None:
            _refuse("names a game to join, so give its port too", host=host)
            first_port = protocol.FIRST_PORT if first_port is None else first_port
            self._game = Game(
                Path(_DEBIAN_LIB_DIR if lib_dir is None else lib_dir).resolve(),
                Path(_DEBIAN_DATA_DIR if data_dir is None else data_dir).resolve(),
                "g-track-1" if track is None else track,
                self._laps,
                _checked_port("first_port", first_port, protocol.NUM_ROBOTS),
            )
            self._held.callback(self._game.close)
            self._link = Link(self._game.address, self._timeout, self._game.check_alive)
        else:
            why = "cannot reach a game that is already running. Leave it out, or leave out port"
            _refuse(why, track=track, lib_dir=lib_dir, data_dir=data_dir, first_port=first_port)
            address = _resolved(host), _checked_port("port", port)
            self._held.enter_context(_claimed(address))
            self._link = Link(address, self._timeout, check_alive=lambda: None)
        self._held.callback(self._link.close)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Sensors, dict[str, Any]]:
        """Every race starts alike: the game takes no seed."""
        self._check_usable()
        if options:
            raise ValueError(f"TORCS takes no reset options, got {options!r}. Use env_kwargs.")
        super().reset(seed=seed)
        self._sensors, self._steps = None, 0
        if self._game:
            self._game.start(self._timeout)
        else:
            self._link.restart()
        self._sensors = self._link.join()
        return own_copy(self._sensors), {}

    def step(self, action: Array) -> tuple[Sensors, float, bool, bool, dict[str, Any]]:
        self._check_usable()
        before = self._sensors
        if before is None:
            raise gymnasium.error.ResetNeeded("TORCS is not in a race. Call reset.")
        steer, throttle, brake = self._controls(action)
        gear = 1 + bisect.bisect(_SHIFT_SPEEDS, float(before["speedX"]))
        self._sensors = None  # After a failure or an interrupt, nobody knows what the game took.
        after = self._link.exchange(protocol.action_packet(steer, throttle, brake, gear))
        if after is None:
            return own_copy(before), 0.0, False, True, {"race_over": True}
        self._sensors, self._steps = after, self._steps + 1
        reward, terminated = _outcome(before, after, self._steps)
        truncated = self._link.laps >= self._laps
        return own_copy(after), reward, terminated, truncated, {"race_over": False}

    def close(self) -> None:
        self._is_closed = True
        if os.getpid() == self._pid:
            self._held.close()

    def _controls(self, action: Array) -> list[float]:
        controls = np.asarray(action, np.float32)
        if controls.shape != (3,) or not np.isfinite(controls).all():
            raise ValueError(
                f"An action is three finite numbers: steering, throttle and brake. Got {action!r}."
            )
        return controls.clip(self._lowest, 1).tolist()

    def _check_usable(self) -> None:
        if self._is_closed or os.getpid() != self._pid:
            why = "is closed" if self._is_closed else "belongs to the process that built it"
            raise ValueError(f"This TORCS environment {why}. Build another.")


def _outcome(before: Sensors, after: Sensors, steps: int) -> tuple[float, bool]:
    """The reward, and whether the episode is terminated."""
    heading = math.cos(after["angle"])
    progress = float(after["speedX"]) * heading
    is_off_track = abs(float(after["trackPos"])) > 1
    is_stalled = steps > _STEPS_TO_GET_GOING and progress < _STALL_SPEED
    reward = _PENALTY if is_off_track or after["damage"] > before["damage"] else progress
    return reward, is_off_track or is_stalled or heading < 0


def _refuse(why: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"{name} {why}.")


def _checked_port(name: str, port: int, count: int = 1) -> int:
    if whole_number(name, port) > _LAST_PORT + 1 - count:
        raise ValueError(f"{name} must be at most {_LAST_PORT + 1 - count}, got {port}.")
    return int(port)


def _resolved(host: str | None) -> str:
    if not isinstance(host, str | None):
        raise TypeError(f"host must be a name or an IPv4 address, got {host!r}.")
    try:
        return socket.gethostbyname(host) if host else LOOPBACK
    except (OSError, UnicodeError) as error:
        raise ValueError(f"Unknown host {host!r}: {error}. Give an IPv4 address.") from None


def _claimed(address: tuple[str, int]) -> socket.socket:
    claim = ports.claim(address)
    if claim is None:
        raise ValueError(
            "Another instance drives the game at {}:{}. Close it, or give make a list of "
            "factories, each with its own port.".format(*address)
        )
    return claim
