"""Writes api.md from the docstrings. A test fails when the two differ."""

import dataclasses
import inspect
import re
import textwrap
from pathlib import Path
from typing import Any

import mindspore_envs
from mindspore_envs import heads, wrappers
from mindspore_envs.checking import Finding
from mindspore_envs.evaluation import Evaluation

INTRO = """# API reference

These are all the public names; every other module is internal. `python docs/make_api.py` writes
this page from the docstrings.
"""


def signature(function: Any) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def prose(docstring: str) -> str:
    """Sections such as `Args:` become lists."""

    def as_list(section: re.Match[str]) -> str:
        items = re.sub(r"\n +", " ", textwrap.dedent(section[2]))
        return f"{section[1]}:\n\n" + re.sub(r"^(\w+):", r"- `\1`:", items, flags=re.MULTILINE)

    return re.sub(r"^(\w+):\n((?: {4}.*\n?)+)", as_list, inspect.cleandoc(docstring), flags=re.M)


def members(owner: type) -> list[str]:
    entries = {}
    public = [getattr(mindspore_envs, name) for name in mindspore_envs.__all__]
    for base in owner.__mro__:
        if base is not owner and (base in public or "mindspore_envs" not in base.__module__):
            break
        for name, member in vars(base).items():
            is_method = inspect.isfunction(member)
            if name[0] != "_" and (is_method or isinstance(member, property)) and member.__doc__:
                title = f"{owner.__name__}.{name}{signature(member) if is_method else ''}"
                entries.setdefault(name, f"#### `{title}`\n\n{prose(member.__doc__)}\n")
    return list(entries.values())


def entry(value: Any) -> str:
    is_class = isinstance(value, type)
    is_built = not is_class or not (
        dataclasses.is_dataclass(value) or value.__init__ is object.__init__
    )
    arguments = signature(value.__init__ if is_class else value) if is_built else ""
    parts = [f"### `{value.__name__}{arguments}`\n\n{prose(value.__doc__)}\n"]
    return "\n".join(parts + (members(value) if is_class else []))


def page() -> str:
    parts = [INTRO]
    for module in (mindspore_envs, heads, wrappers):
        parts += [
            f"## `{module.__name__}`\n",
            *(entry(getattr(module, name)) for name in module.__all__),
        ]
    return "\n".join([*parts, "## Results\n", entry(Evaluation), entry(Finding)])


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page())
