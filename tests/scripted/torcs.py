"""An SCR server that follows a script, as a thread or as a stand-in for `torcs-bin`.

It sends each action back as sensors: `speedY` is the steering, `speedZ` the throttle, `z` the
brake and `gear` the gear. `distRaced` counts the ticks since the green light, and `rpm` is the
process's id. `script` maps a tick to the name of a fault, or to sensors that replace the usual.
"""

import json
import os
import re
import socket
import sys
import threading
import time
from pathlib import Path
from xml.etree import ElementTree

COUNTDOWN = 3
LAP_TICKS = 20


class Server:
    def __init__(self, port=0, script=(), patience=None, lap_ticks=LAP_TICKS, greeting=None):
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", port))
        self.port = self.socket.getsockname()[1]
        self.script, self.patience, self.lap_ticks = dict(script), patience, lap_ticks
        self.greeting = greeting
        # For each race, the steering that moved the car at each tick after the green light.
        self.races = []
        self.client = self.delivered = None
        self.thread = threading.Thread(target=self.serve, daemon=True)

    def stop(self):
        if self.thread.is_alive():
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
                sender.sendto(b"stop", ("127.0.0.1", self.port))
        self.thread.join()

    def serve(self):
        with self.socket:
            try:
                while True:
                    self.race(self.identify())
            except EOFError:
                pass

    def read(self, patience=None):
        self.socket.settimeout(patience)
        packet, self.sender = self.socket.recvfrom(1000)
        if packet == b"stop":
            raise EOFError
        return packet.decode()

    def send(self, text):
        self.socket.sendto(text.encode() + b"\0", self.client)

    def identify(self):
        """Gives the packets that wait to be read as actions."""
        while not (greeting := self.read()).startswith("SCR(init "):
            pass
        fault, self.greeting = self.greeting, None
        if fault == "lost":
            return self.identify()
        waiting = [self.read()] if fault == "late" else []
        self.client, self.angles = self.sender, greeting[9:-1].split()
        for _ in range({"answer lost": 0, "answer doubled": 2}.get(fault, 1)):
            self.send("***identified***")
        return waiting

    def race(self, waiting):
        self.races.append([])
        action, tick, sent = {}, -COUNTDOWN, []
        while True:
            event = self.script.pop(tick, None)
            if event == "die":
                print("The engine blew up.", flush=True)
                raise EOFError
            if event in ("***shutdown***", "***restart***"):
                return self.send(event)
            sent.append(self.sensors(tick, action, event if isinstance(event, dict) else {}))
            self.deliver(sent, event)
            self.delivered = tick
            if event != "hurry":
                try:
                    if event == "lose action":
                        self.read()
                    text = waiting.pop() if waiting else self.read(self.patience)
                    action = dict(re.findall(r"\((\w+) ([^)]*)\)", text))
                except TimeoutError:
                    pass
            if action.get("meta") == "1":
                return self.send("***restart***")
            if tick >= 0:
                self.races[-1].append(float(action.get("steer", 0)))
            tick += 1

    def deliver(self, sent, event):
        if event == "slow":
            time.sleep(0.3)
        if event == "old copy":
            self.send(sent[-3])
        if event == "cut short":
            self.send(sent[-1][:100])
        elif event != "lose sensors":
            self.send(sent[-1])
        if event == "double":
            self.send(sent[-1])

    def sensors(self, tick, action, changes):
        laps, lap_tick = divmod(tick, self.lap_ticks) if tick > 0 else (0, tick)
        values = {
            "angle": 0,
            "curLapTime": f"{0.02 * lap_tick:g}",
            "damage": 0,
            "distFromStart": lap_tick,
            "distRaced": tick,
            "fuel": 94,
            "gear": action.get("gear", 0),
            "lastLapTime": 0.02 * self.lap_ticks if laps else 0,
            "opponents": " ".join(["200"] * 36),
            "racePos": 1,
            "rpm": os.getpid(),
            "speedX": 30,
            "speedY": action.get("steer", 0),
            "speedZ": action.get("accel", 0),
            "track": " ".join(self.angles),
            "trackPos": 0,
            "wheelSpinVel": "1 2 3 4",
            "z": action.get("brake", 0),
            "focus": "-1 -1 -1 -1 -1",
            "yaw": 0.5,
        } | changes
        return "".join(f"({name} {value})" for name, value in values.items() if value is not None)


def install(folder, tracks=("g-track-1",), **settings):
    """Lay a game out in `folder`, and give the `env_kwargs` that start it."""
    lib, data = folder / "a lib", folder / "data"
    files = [lib / "drivers/scr_server/scr_server.so", data / "config/raceengine.xml"]
    for file in files + [data / "tracks/road" / name / f"{name}.xml" for name in tracks]:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    # Below the ports that the kernel hands out, and apart from those of other test processes.
    first_port = 20_000 + os.getpid() % 1000 * 10
    (lib / "settings.json").write_text(json.dumps({"first_port": first_port, **settings}))
    (lib / "torcs-bin").write_text(f"#!{sys.executable} -IS\n{Path(__file__).read_text()}")
    (lib / "torcs-bin").chmod(0o755)
    return {"lib_dir": lib, "data_dir": data, "first_port": first_port}


def main():
    flags = dict(zip(sys.argv[1::2], sys.argv[2::2], strict=True))
    settings = json.loads(Path(flags["-L"], "settings.json").read_text())
    race = ElementTree.parse(flags["-r"])

    def setting(section, name):
        return race.find(f"*[@name='{section}']//*[@name='{name}']").get("val")

    track = Path("tracks", setting("Tracks", "category"), setting("Tracks", "name"))
    assert track.is_dir() and Path(flags["-l"], "config/raceengine.xml").is_file()
    start = settings.pop("start", None)
    if start == "crash":
        sys.exit("No such car.")
    if start == "hang":
        time.sleep(60)
    port = settings.pop("first_port") + int(setting("Drivers", "idx"))
    # As the game does, it ends the race in place of sending the sensors at the finish.
    finish = int(setting("Practice", "laps")) * LAP_TICKS
    Server(port, [(finish, "***shutdown***"), *settings.pop("script", ())], **settings).serve()


if __name__ == "__main__":
    main()
