"""Writing the figures into the manual, and drawing the README's chart."""

import os
import platform
import re
import textwrap
from importlib.metadata import version
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.timing import Row

DOCS = Path(__file__).parent.parent / "docs"
HEADER = "| Work | Ours | Peer | Peer's | Ratio (quartiles) |\n|---|---:|---|---:|---|"
MARK = "<!-- make bench rewrites all that follows. -->\n"
PACKAGES = [
    "mindspore",
    "gymnasium",
    "numpy",
    "numba",
    "envpool",
    "ale-py",
    "mujoco",
    "onnxruntime",
    "ray",
]


_ROW = re.compile(
    r"^\| (.+) \| [\d,]+ (\S+) \| (.+) \| [\d,]+ \| \*\*(\S+)\*\* \((\S+) to (\S+)\) \|$",
    re.MULTILINE,
)


def publish(tables: dict[str, list[Row]], rounds: int) -> None:
    """Tables that were not measured stay as they are."""
    page = DOCS / "benchmarks.md"
    written, _, figures = page.read_text().partition(MARK)
    sections = dict(part.split("\n", 1) for part in figures.split("\n## ")[1:])
    for title, rows in tables.items():
        sections[title] = f"\n{_machine(rounds)}\n{HEADER}\n" + "".join(f"{row}\n" for row in rows)
    figures = "".join(f"\n## {title}\n{text}" for title, text in sections.items())
    page.write_text(written + MARK + figures)
    draw(list(map(_row_from, _ROW.findall(figures))), DOCS / "images" / "benchmarks.png")


def _row_from(cells: tuple[str, ...]) -> Row:
    """Five ratios that have the published median and quartiles."""
    work, unit, peer, median, low, high = cells
    return Row(work, peer, 0, 0, list(map(float, [low, low, median, high, high])), unit)


def _machine(rounds: int) -> str:
    cpu = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpu)
    vectors = [name for name in ("avx2", "avx512f") if f" {name} " in cpu]
    versions = [f"{name} {version(name)}" for name in PACKAGES]
    for name in ("gymnax", "pgx", "jaxmarl", "xminigrid", "tianshou", "pufferlib"):
        found = DOCS.parent.glob(f".venv-{name}/lib/*/site-packages/{name}-*.dist-info")
        versions += [folder.stem.replace("-", " ") for folder in found]
    text = (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else 'a CPU'} "
        f"({', '.join(vectors) or platform.machine()}), Python {platform.python_version()}, "
        f"{rounds} rounds. {', '.join(versions)}."
    )
    return textwrap.fill(text, 100) + "\n"


def draw(rows: list[Row], path: Path) -> None:
    """Each work against its fastest peer in Python, and apart from that its fastest in C++."""
    hardest: dict[tuple[str, bool], Row] = {}
    for row in sorted(rows, key=lambda row: row.ratio):
        if row.unit == "steps/s" and not row.peer.startswith("ours"):
            is_native = "compiled" not in row.work and row.peer.startswith(("EnvPool", "ALE"))
            hardest.setdefault((row.work, is_native), row)
    shown = list(hardest.values())
    figure = Figure(figsize=(9, 1.1 + 0.33 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(shown):
        low, high = row.quartiles
        axes.barh(place, row.ratio - 1, 0.7, 1, color="#2d6ebe" if row.ratio >= 1 else "#eb8c32")
        axes.plot([low, high], [place, place], color="#323741", linewidth=1)
        axes.text(max(high, 1) * 1.04, place, f"{row.ratio:.2f}  {row.peer}", va="center", size=9)
    axes.set_yticks(range(len(shown)), [row.work for row in shown], size=9)
    axes.set_xscale("log")
    ticks = [2.0**power for power in range(-4, 8)]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlim(min(0.5, 0.9 * shown[0].quartiles[0]), 4 * shown[-1].ratio)
    axes.axvline(1, color="#323741", linewidth=0.8)
    axes.set_xlabel("our speed over the fastest peer's (median and quartiles)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
