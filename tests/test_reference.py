"""The reference is complete and up to date, and its examples print what they show."""

import pytest

import mindspore_envs
from mindspore_envs import envs, heads, wrappers
from tests.reference import SUITES, entries, names_for, run_example, run_example_of
from tools import reference


def test_the_pages_are_those_that_the_docstrings_give():
    written = [reference.DOCS / "api.md", *(reference.DOCS / "reference").iterdir()]
    found, expected = {path: path.read_text("utf-8") for path in written}, reference.pages()
    stale = [path.name for path in found | expected if found.get(path) != expected.get(path)]
    assert not stale, "Run `make reference`."


def test_it_has_every_public_name_once():
    modules = {"": mindspore_envs, "envs.": envs, "heads.": heads, "wrappers.": wrappers}
    public = [prefix + name for prefix, module in modules.items() for name in module.__all__]
    handed_out = ["evaluation.Evaluation", "checking.Finding", "physics"]
    listed = [name for _, names in reference.PAGES.values() for name in names]
    assert sorted(listed) == sorted(public + handed_out)


def test_it_has_own_and_inherited_methods_but_no_bare_overrides():
    names = {entry.name for entry in entries()}
    assert {"Environment.to_sb3", "Actor.__call__", "ObsNormEnv.freeze", *SUITES} <= names
    assert not {"Wrapper.step", "heads.Gaussian.sample", "wrappers.FrameStack.reset"} & names


def test_every_name_and_method_is_described():
    faults = [
        f"{entry.name} {fault}" for entry in entries() for fault in reference.faults_of(entry)
    ]
    assert faults == []


def test_the_check_sees_what_a_docstring_lacks():
    def bare(size):
        pass

    def careless(size, shape) -> int:
        """Count.

        Args:
            size: How many.
            lead: What it used to take.
        """

    class Config(mindspore_envs.EnvConfig):
        """Constants.

        Example:
            >>> 1
        """

        gravity: float = 9.8

    def faults_of(value):
        return reference.faults_of(reference.Entry("name", value, "page"))

    assert faults_of(bare) == ["has no docstring"]
    assert faults_of(Config) == ["does not describe the field gravity"]
    assert faults_of(careless) == [
        "does not describe the argument shape",
        "describes lead, which is no argument",
        "does not describe its result",
        "has no example",
    ]


def test_a_new_method_without_a_docstring_is_noticed(monkeypatch):
    monkeypatch.setattr(mindspore_envs.Actor, "forget", lambda self: None, raising=False)
    (entry,) = [entry for entry in reference.entries() if entry.name == "Actor.forget"]
    assert reference.faults_of(entry) == ["has no docstring"]


@pytest.mark.parametrize("example", [">>> 1 + 1\n3", ">>> 1 / 0", "No code."])
def test_a_wrong_example_fails(example):
    with pytest.raises(AssertionError):
        run_example(example)


@pytest.mark.parametrize("name", names_for("core"))
def test_an_example_prints_what_it_shows(name):
    run_example_of(name)
