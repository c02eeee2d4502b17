"""One action for one tick of the game, over UDP.

Packets carry no numbers, and the server takes whatever comes as the next action. So an action is
never sent twice, and each answer is checked against the game's clock.
"""

import collections
import contextlib
import select
import socket
import time
from collections.abc import Callable

from mindspore_envs.core.errors import EnvFailure
from mindspore_envs.envs.torcs import protocol
from mindspore_envs.envs.torcs.protocol import Sensors

# A tick is 0.02 or 0.022 s, and the clock is sent with six digits.
_SHORTEST_TICK, _LONGEST_TICK = 0.005, 0.035
# Longer than the 10 and 100 ms after which servers go on by default.
_WATCH_SECONDS = 0.15
_SLOW_ANSWER_SECONDS = 0.05
_RESEND_SECONDS = 0.5
_POLL_SECONDS = 0.05
_REMEMBERED_PACKETS = 64
_IDLE = protocol.action_packet(0, 0, 0, gear=1)
_MUST_WAIT = (
    "Its server must wait for each action: build it as docs/torcs.md says, or raise its time-out. "
    "Then call reset."
)


class Link:
    """`check_alive` raises if the game is known to have died."""

    def __init__(
        self, address: tuple[str, int], timeout: float, check_alive: Callable[[], None]
    ) -> None:
        self._address, self._timeout, self._check_alive = address, timeout, check_alive
        self._name = "TORCS at {}:{}".format(*address)
        self._socket: socket.socket | None = None
        self._recent: collections.deque[bytes] = collections.deque(maxlen=_REMEMBERED_PACKETS)
        self._sensors: Sensors = {}
        self._heard_at = 0.0
        # The longest time for which the game has been seen to wait for an action.
        self._longest_wait = 0.0
        self.laps = 0

    def join(self) -> Sensors:
        """Enter a race, and sit out its countdown, in which the car cannot move."""
        self._disconnect()
        self._recent.clear()
        try:
            self._handshake()
        except BaseException:
            self.close()
            raise
        while self._sensors["curLapTime"] < 0:
            if self.exchange(_IDLE) is None:
                raise EnvFailure(f"{self._name} ended the race before its start. Call reset.")
        self.laps = 0
        return self._sensors

    def exchange(self, action: bytes) -> Sensors | None:
        """The sensors one tick after `action`, or `None` if the game has ended the race."""
        try:
            packet = self._receive(0)
            if packet is None:
                packet = self._answer_to(action)
            elif packet not in protocol.RACE_OVER:
                protocol.read_sensors(packet)
                raise self._ran_ahead()
        except ConnectionRefusedError:
            self._disconnect()
            self._check_alive()
            raise EnvFailure(f"{self._name} is gone: its port is closed. Call reset.") from None
        if packet in protocol.RACE_OVER:
            self._disconnect()
            return None
        self._advance(protocol.read_sensors(packet))
        return self._sensors

    def restart(self) -> None:
        """Have a game that is in a race wait for a new greeting. A repeated request is harmless."""
        deadline = time.monotonic() + self._timeout
        with contextlib.suppress(ConnectionRefusedError):
            while self._socket and time.monotonic() < deadline:
                self._socket.send(protocol.RESTART)
                if self._hears_race_end(min(deadline, time.monotonic() + _RESEND_SECONDS)):
                    break
        self._disconnect()  # If only the answer was lost, the game will take the greeting.

    def close(self) -> None:
        """Leave the game ready for its next driver."""
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.send(protocol.RESTART)
        self._disconnect()

    def _disconnect(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def _handshake(self) -> None:
        packet, greetings = self._greet()
        if packet == protocol.IDENTIFIED:
            packet = self._expect()
        if greetings > 1 or not self._longest_wait:
            # The server takes each spare greeting for an idle action, and answers it.
            while (later := self._receive(_WATCH_SECONDS)) is not None:
                packet, greetings = later, greetings - 1
                if not greetings:
                    raise self._ran_ahead()
            self._longest_wait = max(self._longest_wait, _WATCH_SECONDS)
        self._sensors = protocol.read_sensors(packet)

    def _greet(self) -> tuple[bytes, int]:
        """The first answer, and how many greetings may have arrived."""
        # A new socket has a new port, which nothing from an earlier race is addressed to.
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.connect(self._address)
        greetings, deadline = 0, time.monotonic() + self._timeout
        while (left := deadline - time.monotonic()) > 0:
            try:
                self._socket.send(protocol.GREETING)
                packet = self._receive(min(left, _RESEND_SECONDS), wants_greeting=True)
            except ConnectionRefusedError:
                self._check_alive()
                time.sleep(_POLL_SECONDS)
                continue
            greetings += 1
            if packet is not None:
                return packet, greetings
        raise EnvFailure(
            f"{self._name} did not answer a greeting within {self._timeout:g} s. Start a race "
            "there with the scr_server driver of that port, and call reset."
        )

    def _answer_to(self, action: bytes) -> bytes:
        assert self._socket
        sent_at = time.monotonic()
        idle = sent_at - self._heard_at
        self._longest_wait = max(self._longest_wait, idle)
        self._socket.send(action)
        packet = self._expect()
        waited = idle + time.monotonic() - sent_at
        if waited > self._longest_wait + _SLOW_ANSWER_SECONDS and packet not in protocol.RACE_OVER:
            # The action may be lost, and this the answer of a server that gave up on it and
            # repeated the last one. Such a server gives up again after as long.
            if self._receive(min(waited, self._timeout) + _WATCH_SECONDS) is not None:
                raise self._ran_ahead()
            self._longest_wait = waited + _WATCH_SECONDS
        return packet

    def _advance(self, sensors: Sensors) -> None:
        passed = float(sensors["curLapTime"]) - float(self._sensors["curLapTime"])
        is_new_lap = passed < 0 < float(sensors["lastLapTime"])
        if is_new_lap:
            passed += float(sensors["lastLapTime"])
        # At the green light the game begins its tick again, so that one is up to twice as long.
        longest = _LONGEST_TICK * (2 if self._sensors["curLapTime"] < 0 else 1)
        if not _SHORTEST_TICK < passed < longest:
            raise EnvFailure(
                f"The clock of {self._name} moved by {passed:.3f} s in a step of 0.02 s, so "
                f"packets were lost or the game went on by itself. {_MUST_WAIT}"
            )
        self.laps += int(is_new_lap)
        self._sensors = sensors

    def _ran_ahead(self) -> EnvFailure:
        return EnvFailure(f"{self._name} went on without an action from here. {_MUST_WAIT}")

    def _hears_race_end(self, deadline: float) -> bool:
        while (left := deadline - time.monotonic()) > 0:
            if self._receive(left) in protocol.RACE_OVER:
                return True
        return False

    def _expect(self) -> bytes:
        packet = self._receive(self._timeout)
        if packet is None:
            raise EnvFailure(
                f"{self._name} was silent for {self._timeout:g} s: it hangs, or a packet was "
                "lost. Call reset to start a new race. If the game is only slow, raise timeout."
            )
        return packet

    def _receive(self, seconds: float, wants_greeting: bool = False) -> bytes | None:
        """The next packet that is not a copy of a recent one."""
        assert self._socket
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        deadline = time.monotonic() + seconds
        while True:
            left = max(deadline - time.monotonic(), 0)
            if poller.poll(1000 * min(left, _POLL_SECONDS)):
                packet = self._socket.recv(65536).rstrip(b"\0")
                is_spare = packet == protocol.IDENTIFIED and not wants_greeting
                if not is_spare and packet not in self._recent:
                    self._recent.append(packet)
                    self._heard_at = time.monotonic()
                    return packet
            elif left:
                # A game that ends its race says so and exits, and that last word must be read.
                try:
                    self._check_alive()
                except EnvFailure:
                    if not poller.poll(0):
                        raise
            if not left:
                return None
