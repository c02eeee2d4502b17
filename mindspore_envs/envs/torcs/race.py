"""The file that tells TORCS which race to run."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree


def find_track(data_dir: Path, name: str) -> Path:
    """A track's folder, which lies in that of its category."""
    files = data_dir.glob("tracks/*/*/*.xml")
    tracks = {file.stem: file.parent for file in files if file.stem == file.parent.name}
    if not isinstance(name, str) or name not in tracks:
        raise ValueError(f"Unknown track {name!r}. {data_dir} has {sorted(tracks)}.")
    return tracks[name]


def write_race(file: Path, track: Path, robot: int, laps: int) -> None:
    """A practice, with one `scr_server` car at rest before the line."""
    grid = {"rows": 1, "distance to start": 25, "initial speed": 0, "initial height": 0.2}
    race = {
        "Header": {"name": "Practice"},
        "Tracks": {"1": {"name": track.name, "category": track.parent.name}},
        "Races": {"1": {"name": "Practice"}},
        "Practice": {
            "laps": laps,
            "type": "practice",
            "starting order": "drivers list",
            "Starting Grid": grid,
        },
        "Drivers": {"maximum number": 1, "1": {"idx": robot, "module": "scr_server"}},
    }
    root = ElementTree.Element("params", name="Practice")
    _fill(root, race)
    ElementTree.ElementTree(root).write(file, encoding="UTF-8", xml_declaration=True)


def _fill(section: ElementTree.Element, entries: dict[str, Any]) -> None:
    for name, value in entries.items():
        if isinstance(value, dict):
            _fill(ElementTree.SubElement(section, "section", name=name), value)
        else:
            kind = "attstr" if isinstance(value, str) else "attnum"
            ElementTree.SubElement(section, kind, name=name, val=str(value))
