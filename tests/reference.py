"""Running the examples of the reference. Each suite takes those whose packages it has."""

import doctest
import functools
import sys
import types

from tools import reference

entries = functools.cache(reference.entries)
_PAGES_OF_SIMULATORS = ("mujoco", "mujoco-tasks")
# The entries on other pages that need more than the `host` and `compiled` extras.
SUITES = {
    "make_atari": "simulators",
    "wrappers.EpisodicLifeEnv": "simulators",
    "wrappers.FireResetEnv": "simulators",
    "wrappers.NoopResetEnv": "simulators",
    "wrappers.ObsTransposeWrapper": "simulators",
    "wrappers.RamWrapper": "simulators",
    "wrappers.RecordVideo": "simulators",
    "wrappers.WarpFrame": "simulators",
    "Environment.to_sb3": "trainers",
    "Environment.to_xuance": "trainers",
    "PySC2Env": "pysc2",
}


def names_for(suite):
    def suite_of(entry):
        return (
            "simulators" if entry.page in _PAGES_OF_SIMULATORS else SUITES.get(entry.name, "core")
        )

    return [entry.name for entry in entries() if suite_of(entry) == suite]


def run_example(example, name="example"):
    """Fail unless each line of a doctest prints what it shows."""
    # MindSpore's compiler looks a function's globals up in its module, so there must be one.
    module = sys.modules["example_of_reference"] = types.ModuleType("example_of_reference")
    exec(reference.IMPORTS, vars(module))
    test = doctest.DocTestParser().get_doctest(example, {}, name, None, 0)
    test.globs, report = vars(module), []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    failed, attempted = runner.run(test, out=report.append)
    assert attempted and not failed, "".join(report)


def run_example_of(name):
    (entry,) = [entry for entry in entries() if entry.name == name]
    run_example(reference.sections_of(entry.value)["Example"], name)
