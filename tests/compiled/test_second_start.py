"""A user's kernel in a later process: it is loaded if nothing has changed, and is never stale."""

import json
import os
import subprocess
import sys
import textwrap

import llvmlite.binding as llvm
import numba
import pytest

from tests.scripted.compiled import CompiledCounter, driven
from tests.support import ROOT

FILES = {
    "base.py": """
        from gymnasium import spaces
        from mindspore_envs import CompiledEnv, EnvConfig, EnvState

        class Config(EnvConfig):
            weight: float = 1.0

        class Base(CompiledEnv[Config, EnvState]):
            observation_space = spaces.Box(-99, 99, (5,))
            action_space = spaces.Discrete(2)

            def reset(self, state, rng):
                pass

            def step(self, state, action, rng):
                if action:
                    raise ValueError("Not that one.")
                return self.config.weight, False

            def part(self):
                return 11
        """,
    "helpers.py": """
        import numba
        import numpy as np

        INNER, TABLE = 21, np.array([31])

        def plain():
            return 41

        @numba.njit
        def inner():
            return INNER

        @numba.njit("i8()")
        def jitted():
            return inner()
        """,
    "main.py": """
        import json, sys
        import helpers
        from base import Base
        from mindspore_envs.batch.options import Options
        from mindspore_envs.compiled.compiler.row_types import BATCH_TYPES
        from mindspore_envs.engines.registry import open_driver

        CONSTANT = 51

        class Task(Base):
            def observe(self, state):
                return super().part(), helpers.jitted(), helpers.TABLE[0], helpers.plain(), CONSTANT

        exec(sys.argv[2])
        batch = open_driver(Task(weight=float(sys.argv[1])), Options(1))
        seen, reward = batch.reset()[0].tolist(), batch.step([0]).reward.item()
        try:
            batch.step([1])
        except Exception as error:
            print(json.dumps([bool(BATCH_TYPES), seen, reward, str(error)]))
        """,
}


@pytest.fixture
def start(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(textwrap.dedent(text))
    settings = {
        "MINDSPORE_ENVS_CACHE": str(tmp_path / "cache"),
        "PYTHONPATH": str(ROOT),
        "PYTHONDONTWRITEBYTECODE": "1",
    }

    def start(*arguments):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr

    return start


@pytest.mark.slow
def test_a_second_start_compiles_nothing_whatever_the_floats(start):
    # `jitted` is compiled at import, so it does not see this. The kernel must, as its key does.
    change = "helpers.INNER = 22"
    hasty = "from mindspore_envs.core import disk_cache; disk_cache._SILENT_SECONDS = 0"
    (has_compiled, *first), said = start("main.py", 1, f"{change}; {hasty}")
    assert (has_compiled, said) == (True, "mindspore_envs: compiling Task.\n")
    assert first[:2] == [[11, 22, 31, 41, 51], 1]
    (has_compiled, seen, reward, error), said = start("main.py", 2.5, f"{change}; {hasty}")
    assert (has_compiled, seen, reward, said) == (False, first[0], 2.5, "")
    assert "Instance 0 failed in step: ValueError: Not that one." in error


EDITS = {11: "base.py", 21: "helpers.py", 31: "helpers.py", 41: "helpers.py", 51: "main.py"}


@pytest.mark.slow
@pytest.mark.extended
def test_an_edit_to_any_file_compiles_again(start, tmp_path):
    expected = list(EDITS)
    assert start("main.py", 1, "")[0][:2] == [True, expected]
    for place, (number, name) in enumerate(EDITS.items()):
        path = tmp_path / name
        path.write_text(path.read_text().replace(str(number), str(number + 1)))
        expected[place] += 1
        assert start("main.py", 1, "")[0][:2] == [True, expected]
    path.write_text(f"# Only a comment.\n{path.read_text()}")
    assert start("main.py", 1, "")[0][:2] == [False, expected]


NOTEBOOK = """
import sys
from IPython.core.interactiveshell import InteractiveShell

sys.argv[1:] = "1", ""
InteractiveShell.instance().run_cell(open("main.py").read()).raise_error()
"""


@pytest.mark.slow
@pytest.mark.extended
def test_a_class_in_a_notebooks_cell_is_cached(start, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    assert [start("-c", NOTEBOOK)[0][0] for _ in range(2)] == [True, False]


@pytest.mark.slow
def test_a_kernel_shares_no_function_with_other_machine_code():
    @numba.njit
    def branches(number):  # It calls itself, so it cannot be inlined away.
        return 1 if number < 2 else branches(number - 1) + branches(number - 2) * number

    class Calls(CompiledCounter):
        def step(self, state, action, rng):
            return branches(action), False

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINDSPORE_ENVS_CACHE", "0")
        with driven(Calls) as batch:
            batch.reset()
            assert batch.step([1, 2]).reward.tolist() == [1, 3]
            (compiled,) = batch.engine._run.function.overloads.values()
    functions = llvm.parse_assembly(compiled.library.get_llvm_str()).functions
    linkages = {x.linkage for x in functions if "branches" in x.name}
    assert linkages == {llvm.Linkage.internal}


ROBOT = """
import json, mujoco, numpy as np
from gymnasium import spaces
from mindspore_envs import CompiledMujoco, EnvConfig, EnvState
from mindspore_envs.batch.options import Options
from mindspore_envs.compiled.compiler.row_types import BATCH_TYPES
from mindspore_envs.engines.registry import open_driver

class Task(CompiledMujoco[EnvConfig, EnvState]):
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><geom size="1" pos="0 3 4"/></worldbody></mujoco>'
    )
    observation_space, action_space = spaces.Box(0, 9, ()), spaces.Discrete(2)

    def reset(self, state, physics, rng):
        pass

    def step(self, state, physics, action, rng):
        return mujoco.mju_norm3(physics.geom(action).xpos), False

    def observe(self, state, physics):
        return physics.ray((0.0, 3.0, 0.0), (0.0, 0.0, 1.0))

batch = open_driver(Task(), Options(1))
seen, reward = batch.reset().item(), batch.step([0]).reward.item()
try:
    batch.step([1])
except Exception as error:
    print(json.dumps([bool(BATCH_TYPES), seen, reward, "no geom 1" in str(error)]))
"""


@pytest.mark.slow
def test_a_kernel_from_the_disk_finds_mujocos_functions_at_their_new_addresses(start):
    assert [start("-c", ROBOT)[0] for _ in range(2)] == [[True, 3, 5, True], [False, 3, 5, True]]
