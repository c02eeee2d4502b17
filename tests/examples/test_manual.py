"""The manual's code blocks run as they stand.

`make docs` checks the links.
"""

import re
import runpy

import pytest

from tests.backends import RAY
from tests.support import ROOT, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(.*)\n((?s:.*?))^ *```", re.MULTILINE)
ON_RAY = 'python title="On a Ray cluster"'
# tests/trainers runs these, in a virtual environment of its own.
WITH_TRAINER = 'python title="With the trainer installed"'
# The first shows how the two modes differ. The second takes a gradient under GRAPH_MODE, which
# MindSpore cannot do with MS_JIT=0.
COMPILED_ONLY = ("pytorch.md", "mindspore.md")
# One process runs a page compiled and then eagerly, so that it imports MindSpore only once.
TWICE = """
import gc, os, runpy, sys
gc.set_threshold(50_000)  # Importing and compiling make many objects.
for mode, jit in [("compiled", "1"), ("eager", "0")][: int(sys.argv[2])]:
    os.environ["MS_JIT"] = jit
    os.mkdir(mode)
    os.chdir(mode)
    runpy.run_path(sys.argv[1], run_name="__main__")
    os.chdir("..")
"""


def code_of(page, kind="python"):
    return "\n".join(code for label, code in FENCE.findall(page.read_text()) if label == kind)


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
@pytest.mark.slow
def test_the_code_on_a_page_runs_from_top_to_bottom_in_both_modes(page, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page))
    modes = 1 if page.name in COMPILED_ONLY else 2
    done = python("-c", TWICE, tmp_path / "page.py", modes, cwd=tmp_path)
    assert "[WARNING]" not in done.stderr


def test_the_second_run_of_a_page_is_eager(monkeypatch):
    import mindspore as ms

    from mindspore_envs import jit

    calls = []

    def double(x):
        calls.append(x)
        return 2 * x

    monkeypatch.setenv("MS_JIT", "0")
    for compile_ in (ms.jit, jit):
        x = ms.Tensor(1.0)
        compile_(double)(x)
        assert calls.pop() is x


@pytest.mark.parametrize("backend", [RAY])
def test_the_code_for_a_cluster_runs_on_one(backend, ray_cluster, tmp_path):
    code = "\n".join(code_of(page, ON_RAY) for page in PAGES)
    assert f'backend="{backend}"' in code
    (tmp_path / "page.py").write_text(code)
    runpy.run_path(str(tmp_path / "page.py"), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_python_escapes_these_tests_under_another_label(page):
    known = {"python", ON_RAY, "sh", "text", *[WITH_TRAINER] * (page.name == "trainers.md")}
    assert {label for label, _ in FENCE.findall(page.read_text())} <= known
