"""Write docs/api.md and docs/reference/ from the docstrings. `make reference` runs this.

A docstring is Markdown, followed by any of the sections in `SECTIONS`. The tests fail if a page is
stale or `faults_of` finds anything, and they run each example after `IMPORTS`.
"""

import dataclasses
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mindspore_envs import CompiledMujoco, EnvConfig, EnvState, envs, heads, wrappers

DOCS = Path(__file__).parent.parent / "docs"
IMPORTS = """\
import gymnasium
import mindspore as ms
import numpy as np
from gymnasium import spaces
from mindspore import Tensor, nn, ops
from mindspore_envs import *
from mindspore_envs import envs, heads, wrappers
"""
# Each section of a docstring, and its title on a page.
SECTIONS = {
    "Args": "Arguments",
    "Attributes": "Attributes",
    "Returns": "Returns",
    "Raises": "Raises",
    "Example": "Example",
}
_LISTS = ("Args", "Attributes", "Raises")
_NOTICE = "<!-- `make reference` writes this page from the docstrings. Edit those. -->"
_INTRODUCTION = """\
These are all the public names, and every other module is internal. Each links to its description,
which Python's `help` shows too.

A *nest* is a tensor, or a dict or tuple of nests. The *batch shape* is `(num_envs,)` for a batch,
and `()` for one instance. [Concepts](concepts.md#terms) explains the other terms."""


def _built_in(on_mujoco: bool) -> list[str]:
    def is_on_mujoco(name: str) -> bool:
        return issubclass(getattr(envs, re.sub("(Config|State)$", "", name)), CompiledMujoco)

    return [f"envs.{name}" for name in envs.__all__ if is_on_mujoco(name) == on_mujoco]


def _names(text: str) -> list[str]:
    return text.split()


# Each page's file, its title, and its names as they follow `mindspore_envs.`.
PAGES = {
    "environments": (
        "Building and stepping",
        _names("make make_atari Environment GymEnvironment BatchedEnvironment EnvFailure"),
    ),
    "spaces": ("Spaces", ["Space"]),
    "graphs": ("Compiled functions", _names("jit map_nest HostOperator")),
    "collecting": (
        "Collecting and evaluating",
        _names("Actor Rollout advantages evaluate evaluation.Evaluation"),
    ),
    "heads": (
        "Heads",
        ["heads.Head", *(f"heads.{name}" for name in heads.__all__ if name != "Head")],
    ),
    "replay": ("Replay", ["ReplayBuffer"]),
    "wrapper-cells": (
        "Wrapper cells",
        _names("Wrapper ObsNormEnv RewardNormEnv FrameStackEnv RescaleAction")
        + _names("RunningMeanStd merge_statistics"),
    ),
    "wrappers": (
        "Wrappers of one instance",
        [*(f"wrappers.{name}" for name in wrappers.__all__), "PySC2Env"],
    ),
    "compiled": (
        "Writing a compiled environment",
        _names("CompiledEnv CompiledGame EnvConfig EnvState persistent Random"),
    ),
    "mujoco": ("Writing a MuJoCo task", ["CompiledMujoco", "physics"]),
    "checking": ("Checking an environment", _names("check_env checking.Finding")),
    "built-in": ("Built-in environments", _built_in(on_mujoco=False)),
    "mujoco-tasks": ("Built-in MuJoCo tasks", _built_in(on_mujoco=True)),
}
# A task's `physics` has these methods beside those of its class. They are bound for each model.
_NAMED_CALLS = _names("reset ray jac_site jac_body jac_geom contact_force")
# The pages that begin with what a package's docstring says after its first line.
_PREFACES = {"built-in": envs, "mujoco-tasks": envs.mujoco}


@dataclasses.dataclass
class Entry:
    """A public name, or a method of one."""

    name: str
    value: Any
    page: str
    is_method: bool = False

    @property
    def title(self) -> str:
        return ".".join(self.name.split(".")[-1 - self.is_method :])

    @property
    def link(self) -> str:
        return f"{self.page}.md#{self.title.replace('.', '').lower()}"

    @property
    def summary(self) -> str:
        return " ".join(sections_of(self.value)[""].partition("\n\n")[0].split())


def sections_of(value: Any) -> dict[str, str]:
    """The sections of a docstring by name, with the text before them under `""`."""
    text = inspect.cleandoc(value.__doc__ or "")
    parts = ["", *re.split(rf"^({'|'.join(SECTIONS)}):\n", text, flags=re.MULTILINE)]
    return {
        name: textwrap.dedent(body).strip()
        for name, body in zip(parts[::2], parts[1::2], strict=True)
    }


def _items_of(value: Any, section: str) -> dict[str, str]:
    """The `name: text` items of a section that is a list."""
    items = re.split(r"\n(?=\S)", sections_of(value).get(section, ""))
    return {name: text for name, _, text in (item.partition(": ") for item in items if item)}


def _fields_of(value: Any) -> dict[str, str]:
    """The fields of a config or a state, each with its default or its type."""
    if inspect.isclass(value) and issubclass(value, EnvConfig):
        return {field.name: f" = {field.default!r}" for field in dataclasses.fields(value)}
    if inspect.isclass(value) and issubclass(value, EnvState):
        bases = reversed(value.__mro__)
        kinds = {
            name: kind for base in bases for name, kind in inspect.get_annotations(base).items()
        }
        return {name: f": {kind.__name__}" for name, kind in kinds.items()}
    return {}


def _attributes_of(value: Any) -> dict[str, str]:
    """A config or a state also lists the fields that its bases describe."""
    if not (fields := _fields_of(value)):
        return _items_of(value, "Attributes")
    texts = {}
    for base in reversed(value.__mro__):
        texts |= _items_of(base, "Attributes")
    return {name + kind: texts[name] for name, kind in fields.items() if name in texts}


def _parameters_of(entry: Entry) -> list[inspect.Parameter] | None:
    """Its parameters without `self`, or `None` if it is not called or its base describes them."""
    value = entry.value
    if isinstance(value, property) or dataclasses.is_dataclass(value):
        return None
    if inspect.isclass(value):
        if "__init__" not in vars(value) or entry.name.startswith("envs."):
            return None
        return list(inspect.signature(value.__init__).parameters.values())[1:]
    return list(inspect.signature(value).parameters.values())[entry.is_method :]


def _methods_of(cls: type, public: list[Any]) -> Iterator[tuple[str, Any]]:
    """Those of a class and its internal bases, except overrides that add no text to their base."""
    own = [cls, *(x for x in cls.__mro__ if x.__module__.startswith("mindspore_envs."))]
    described = [x for x in cls.__mro__[1:] if x in public or x not in own]
    internal = [x for x in own if not any(issubclass(base, x) for base in described)]
    for name in dict.fromkeys(name for base in internal for name in vars(base)):
        value = inspect.getattr_static(cls, name)
        is_method = inspect.isfunction(value) or isinstance(value, property)
        if is_method and (name == "__call__" or not name.startswith("_")):
            is_inherited = any(name in vars(base) for base in described)
            if value.__doc__ or not (is_inherited or name in _attributes_of(cls)):
                yield name, value


def entries() -> list[Entry]:
    """Every public name, each followed by its methods."""
    from mindspore_envs.compiled.physics import rows  # It needs numba, which PySC2's tests lack.

    pages = {name: page for page, (_, names) in PAGES.items() for name in names}
    values = {
        name: rows.Physics if name == "physics" else pkgutil.resolve_name(f"mindspore_envs.{name}")
        for name in pages
    }
    found = []
    for name, value in values.items():
        # A built-in environment has the methods of its base class, and any other is internal.
        has_methods = inspect.isclass(value) and not name.startswith("envs.")
        methods = dict(_methods_of(value, list(values.values()))) if has_methods else {}
        if name == "physics":
            methods |= {call: getattr(rows, f"_{call}") for call in _NAMED_CALLS}
        found.append(Entry(name, value, pages[name]))
        found += [Entry(f"{name}.{key}", x, pages[name], True) for key, x in methods.items()]
    return found


def faults_of(entry: Entry) -> list[str]:
    """What its docstring lacks, or describes though it does not exist."""
    value, sections = entry.value, sections_of(entry.value)
    if not sections[""]:
        return ["has no docstring"]
    described = set(_items_of(value, "Args"))
    real = {parameter.name for parameter in _parameters_of(entry) or ()}
    faults = [f"does not describe the argument {name}" for name in sorted(real - described)]
    faults += [f"describes {name}, which is no argument" for name in sorted(described - real)]
    if inspect.isclass(value):
        known = {name for base in value.__mro__ for name in _items_of(base, "Attributes")}
        fields = [*_fields_of(value), *getattr(value, "__dataclass_fields__", ())]
        faults += [f"does not describe the field {x}" for x in sorted(set(fields) - known)]
    has_result = inspect.isfunction(value) and inspect.signature(value).return_annotation
    if has_result and "Returns" not in sections:
        faults.append("does not describe its result")
    if ">>> " not in sections.get("Example", ""):
        faults.append("has no example")
    return faults


def _signature(entry: Entry) -> list[str]:
    if (parameters := _parameters_of(entry)) is None:
        return []
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    shown = re.sub(r"<class 'numpy\.(\w+)'>", r"np.\1", str(inspect.Signature(bare)))
    name = entry.title if entry.is_method else entry.name
    lines = textwrap.wrap(name + shown, 96, subsequent_indent="    ")
    return ["\n".join(["```python", *lines, "```"])]


def _linked(text: str, entry: Entry, links: dict[str, str]) -> str:
    """The text with a link at the first mention of each other public name."""
    skipped = {entry.name, entry.name.rpartition(".")[0], *_items_of(entry.value, "Args")}

    def link(match: re.Match[str]) -> str:
        if match[1] not in links or match[1] in skipped:
            return match[0]
        skipped.add(match[1])
        return f"[{match[0]}]({links[match[1]]})"

    return re.sub(r"`([^`]+)`", link, text)


def _description(entry: Entry, links: dict[str, str]) -> str:
    value, sections = entry.value, sections_of(entry.value)
    blocks = [sections[""]]
    for name, title in SECTIONS.items():
        text = sections.get(name, "")
        if name in _LISTS:
            items = _attributes_of(value) if name == "Attributes" else _items_of(value, name)
            text = "\n".join(f"- `{key}`: {item}" for key, item in items.items())
        if text and name != "Example":
            blocks += [f"**{title}**", text]
    heading = f"{'###' if entry.is_method else '##'} `{entry.title}`"
    example = (
        ["**Example**", f"```pycon\n{sections['Example']}\n```"] if "Example" in sections else []
    )
    prose = _linked("\n\n".join(blocks), entry, links)
    return "\n\n".join([heading, *_signature(entry), prose, *example])


def _index_row(entry: Entry, methods: list[Entry]) -> str:
    def link(target: Entry, label: str) -> str:
        return f'<a id="mindspore_envs.{target.name}"></a>[`{label}`](reference/{target.link})'

    listed = ", ".join(link(method, method.name.rpartition(".")[2]) for method in methods)
    return f"| {link(entry, entry.name)} | {entry.summary}{listed and f' It has {listed}.'} |"


def pages() -> dict[Path, str]:
    """The text that each file of the reference should have."""
    found, texts = entries(), {}
    links = {entry.name: entry.link for entry in found}
    index = [_NOTICE, "# API reference", _INTRODUCTION]
    for page, (title, _) in PAGES.items():
        own = [entry for entry in found if entry.page == page]
        lines = [
            _index_row(entry, [x for x in own if x.name.rpartition(".")[0] == entry.name])
            for entry in own
            if not entry.is_method
        ]
        index += [f"## {title}", "\n".join(["| Name | What it is |", "|---|---|", *lines])]
        texts[DOCS / "reference" / f"{page}.md"] = [
            _NOTICE,
            f"# {title}",
            *([_PREFACES[page].__doc__.partition("\n")[2].strip()] if page in _PREFACES else []),
            "This page is part of the [API reference](../api.md). Its examples need these imports.",
            f"```python\n{IMPORTS}```",
            *(_description(entry, links) for entry in own),
        ]
    texts[DOCS / "api.md"] = index
    return {path: "\n\n".join(blocks) + "\n" for path, blocks in texts.items()}


if __name__ == "__main__":
    for old in (DOCS / "reference").glob("*.md"):
        old.unlink()
    for path, text in pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8", newline="\n")
