"""The self-test passes on each device, and fails there when the fix of a fault is taken out."""

import re
import shutil

import pytest

from mindspore_envs.cli.selftest_checks import CHECKS
from tests.devices.support import ROOT, run_on, script_on

SOME_CHECKS = """
    from mindspore_envs.cli import selftest
    selftest.CHECKS = {{name: selftest.CHECKS[name] for name in {names}}}
    selftest.MODES = {{"{mode}": selftest.MODES["{mode}"]}}
    selftest.selftest(None)
"""
# Each file, a fix in it, and the code as it is without that fix.
ORDER = [
    ("bridge/order.py", "if _is_on_a_device():", "if False:"),
    ("cells/policy/graph_inference.py", "self._fetch(tensors)", "self._fetch(())"),
]
UPDATES = [("bridge/function.py", "read_for_host(x)", "ops.stop_gradient(x)")]
ROUNDING = [("cells/policy/host_export.py", "is_on_cpu() and not is_rough", "not is_rough")]
BACKEND = [("cells/jit.py", 'backend="ms_backend"', 'backend=""')]


def failures_without(fixes, device, names, folder, mode="compiled"):
    """The checks that fail in a copy of the package without these fixes, and their messages."""
    package = shutil.copytree(ROOT / "mindspore_envs", folder / "mindspore_envs")
    for file, fixed, faulty in fixes:
        source = (package / file).read_text()
        assert fixed in source
        (package / file).write_text(source.replace(fixed, faulty))
    # A script's own folder comes first among the places that Python imports from.
    report = script_on(device, SOME_CHECKS.format(names=names, mode=mode), folder).stdout
    return dict(re.findall(rf"^(.+), {mode} +FAILED\n(.+)", report, re.MULTILINE))


@pytest.mark.parametrize("device", ["Ascend", "GPU"])
def test_every_check_passes(device, tmp_path):
    report = run_on(device, "-m", "mindspore_envs.selftest", cwd=tmp_path, seconds=300).stdout
    assert f"Device: {device}" in report
    assert report.endswith(f"\n{2 * len(CHECKS)} passed, 0 failed, 0 not run\n")


@pytest.mark.parametrize("device", ["Ascend", "GPU"])
def test_it_catches_faults_of_order_lost_updates_and_wrong_rounding(device, tmp_path):
    expected = {
        "order after a helper's loop": "the order of the calls has",
        "order after a rollout's loop": "recorder.py",  # It is asked before it has any step.
        "updates in the rollout's graph": "the weight that acted has",
        "updates in another graph": "the weight that acted has",
        "tanh under host inference": "tanh(4.9) has",
    }
    failures = failures_without(ORDER + UPDATES + ROUNDING, device, list(expected), tmp_path)
    assert failures.keys() == expected.keys()
    assert all(expected[name] in message for name, message in failures.items()), failures


def test_it_catches_the_wrong_backend_on_the_first_ascend(tmp_path):
    failures = failures_without(BACKEND, "Ascend910A", ["steps under jit"], tmp_path, "eager")
    assert "The GE backend" in failures["steps under jit"]
