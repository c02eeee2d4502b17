"""Writing the figures into the manual, and the headline ones into the README's table and chart."""

import platform
import re
import textwrap
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.timing import CORES, Row

ROOT = Path(__file__).parent.parent
HEADER = "| Work | Ours | Peer | Peer's | Ratio |\n|---|---:|---|---:|---|"
MARK = "<!-- make bench rewrites what follows. -->\n"
END = "<!-- It stops here. -->\n"
PACKAGES = [
    "mindspore",
    "gymnasium",
    "numba",
    "envpool",
    "ale-py",
    "mujoco",
    "onnxruntime",
    "cpprb",
    "torch",
]
# Each has a virtual environment of its own.
FOREIGN = ["gymnax", "pgx", "jaxmarl", "xminigrid", "tianshou", "pufferlib", "stable-baselines3"]
# The work and the peer of each row of the README, whether it is a win or a loss on this machine.
HEADLINES = [
    (r"Whole PPO run, HalfCheetah", "Stable-Baselines3"),
    (r"Whole PPO run, CartPole, compiled", "a PPO wholly in JAX"),
    (r"Whole SAC run, Pendulum", "Stable-Baselines3"),
    (r"Whole DQN run, CartPole", "Stable-Baselines3"),
    (r"Rollout, \d+ HalfCheetah, compiled", "EnvPool and a NumPy policy"),
    (r"Rollout, \d+ HalfCheetah, compiled", "mujoco.batch"),
    (r"Rollout, \d+ HalfCheetah, process", "EnvPool and a NumPy policy"),
    (r"Rollout, 64 CartPole, compiled", "gymnax"),
    (r"Rollout, 4,096 CartPole, compiled", "gymnax"),
    (r"\d+ HalfCheetah, compiled", "EnvPool"),
    (r"\d+ HalfCheetah, compiled", "mujoco.batch"),
    (r"\d+ HalfCheetah, process", "EnvPool"),
    (r"\d+ Pong, make_atari, process", "ALE"),
    (r"One CartPole, eager", "a bare Gymnasium step"),
]


class Headline(NamedTuple):
    work: str
    peer: str
    ratio: float
    low: float
    high: float


def publish(title: str, rows: list[Row]) -> None:
    """The other tables stay as they are, if they are of this machine."""
    page = ROOT / "docs" / "benchmarks.md"
    machine, *parts = page.read_text().partition(MARK)[2].partition(END)[0].split("\n### ")
    sections = dict(part.split("\n", 1) for part in parts) if machine == _machine() else {}
    sections[title] = f"\n{HEADER}\n" + "".join(f"{row}\n" for row in rows)
    figures = "".join(f"\n### {title}\n{text.rstrip()}\n" for title, text in sections.items())
    _rewrite(page, _machine() + figures)
    if headlines := _headlines(figures):
        lines = [f"| {each.work} | {each.peer} | {each.ratio:.2f} |\n" for each in headlines]
        header = f"\n| Work, on {_processor()} | Peer | Our speed over its |\n|---|---|---:|\n"
        _rewrite(ROOT / "README.md", header + "".join(lines))
        _draw(headlines, ROOT / "docs" / "images" / "benchmarks.png")


def _rewrite(page: Path, text: str) -> None:
    before, _, rest = page.read_text().partition(MARK)
    page.write_text(f"{before}{MARK}{text}\n{END}{rest.partition(END)[2]}")


def _headlines(figures: str) -> list[Headline]:
    found = []
    for work, peer in HEADLINES:
        ratio = r"\*\*(\S+)\*\* \((\S+) to (\S+)\)"
        pattern = rf"^\| ({work}) \| [^|]+ \| ({peer}[^|]*) \| [^|]+ \| {ratio}"
        if row := re.search(pattern, figures, re.MULTILINE):
            title = f"Step, {row[1]}" if row[1][0].isdigit() else row[1]
            name = re.sub(r" \(.*\)", "", row[2])
            found.append(Headline(title, name, *map(float, row.groups()[2:])))
    return sorted(found, key=lambda each: -each.ratio)


def _processor() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{CORES} cores of {model[1] if model else platform.machine()}"


def _machine() -> str:
    versions = [f"{name} {version(name)}" for name in PACKAGES]
    for name in FOREIGN:
        found = ROOT.glob(f".venv-{name}/lib/*/site-packages/{name.replace('-', '_')}-*.dist-info")
        versions += [folder.stem.replace("-", " ") for folder in found]
    text = f"Measured on {_processor()}, with Python {platform.python_version()}"
    return "\n" + textwrap.fill(f"{text}, {', '.join(versions)}.", 120) + "\n"


def _draw(headlines: list[Headline], path: Path) -> None:
    figure = Figure(figsize=(9, 0.9 + 0.32 * len(headlines)), layout="constrained")
    axes = figure.subplots()
    for place, (_, peer, ratio, low, high) in enumerate(headlines):
        axes.barh(place, ratio - 1, 0.7, 1, color="#2d6ebe" if ratio >= 1 else "#eb8c32")
        axes.plot([low, high], [place, place], color="#323741", linewidth=1)
        axes.text(max(high, 1) * 1.04, place, f"{ratio:.2f}  {peer}", va="center", size=9)
    axes.set_yticks(range(len(headlines)), [each.work for each in headlines], size=9)
    axes.invert_yaxis()
    axes.set_xscale("log")
    ticks = [2.0**power for power in range(-4, 8)]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlim(min(0.5, 0.9 * headlines[-1].low), 6 * max(1, headlines[0].high))
    axes.axvline(1, color="#323741", linewidth=0.8)
    axes.set_xlabel(f"our speed over the peer's, on {_processor()} (median and quartiles)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
