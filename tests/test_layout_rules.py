"""The rules of the layout that import-linter cannot hold."""

import ast
import collections

import pytest

from tests.support import ROOT

MODULES = sorted((ROOT / "mindspore_envs").rglob("*.py"))
# Other packages' private names, each in its one place. docs/architecture.md gives the reasons.
BORROWED = {
    "compiling.py": {"_cell_graph_executor", "_graph_executor"},
    "graphs.py": {"_pynative_executor"},
    "loading.py": {"_graph_executor"},
    "structs.py": {"_address", "_setconst_inputs", "_setconst_outputs"},
    "simulation.py": {"_address"},
    "dm_env.py": {"_random"},
    "envpool_control.py": {
        *("_send", "_recv", "_reset", "_from", "_to", "_check_action"),
        *("_gym_observation_space", "_gym_action_space"),
    },
    "async_vector.py": {"_state", "_children"},
    "vector.py": {"_add_info"},
    "guard.py": {"_getframe", "_current_frames"},  # Documented, despite their names.
    "interrupts.py": {"_getframe", "_current_frames", "_exit"},
    "global_generators.py": {"_current_frames", "_helperlib"},
    "capture.py": {
        *("_jit_trace", "_jit_trace_end", "_set_compile_only"),
        *("_trace_compile_cache", "_using_trace"),
    },
    "captured_graphs.py": {"_graph_executor"},
    "smac.py": {"_seed", "_episode_count", "_sc2_proc"},
    "open_spiel.py": {"_env"},
    "disk_cache.py": {"_cache", "_reduce", "_rebuild"},
    "captures.py": {"_compiler", "_can_compile"},
    "building.py": {"_final_module"},
    "field_types.py": {"_getvalue"},
    "named_types.py": {"_getvalue"},
    "rewriting.py": {"_definitions"},
    "passes.py": {"_definitions"},
}
NAMED_TUPLE_API = {"_replace", "_fields", "_asdict"}


def foreign_private_names(text):
    """The private names that a module reads, writes or imports without defining them."""
    used, defined = set(), set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom):
            used |= {alias.name for alias in node.names}
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
        elif isinstance(node, ast.Attribute):
            is_own = isinstance(node.ctx, ast.Store) and getattr(node.value, "id", "") == "self"
            (defined if is_own else used).add(node.attr)
        elif isinstance(node, ast.keyword):
            defined.add(node.arg)
    return {name for name in used - defined if name[0] == "_" and not name.endswith("__")}


def test_the_check_sees_a_private_name():
    text = "from a import _b\nclass C:\n def f(self, x):\n  self._own = x._theirs + self._own"
    assert foreign_private_names(text) == {"_b", "_theirs"}


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(ROOT)))
def test_a_module_keeps_to_its_own_private_names(path):
    text = path.read_text()
    assert foreign_private_names(text) - NAMED_TUPLE_API == BORROWED.get(path.name, set())


def test_one_module_builds_the_operator():
    assert [path.name for path in MODULES if "ops.PyFunc(" in path.read_text()] == ["function.py"]


def test_no_folder_has_more_than_sixteen_modules():
    counts = collections.Counter(path.parent for path in MODULES)
    assert [folder for folder, count in counts.items() if count > 16] == []
