"""The self-test passes, and fails when something is broken."""

import re
import sys

import pytest

from mindspore_envs.cli import main, selftest
from mindspore_envs.transforms.moments import Moments
from tests.support import python


@pytest.mark.slow
def test_the_quick_checks_pass(monkeypatch, capsys):
    quick = {name: check for name, check in selftest.CHECKS.items() if "steps " not in name}
    monkeypatch.setattr(selftest, "CHECKS", quick)
    monkeypatch.delitem(selftest.MODES, "compiled")
    assert main(["selftest"]) == 0
    assert capsys.readouterr().out.endswith(f"\n{len(quick)} passed, 0 failed, 0 not run\n")


@pytest.mark.slow
@pytest.mark.extended
def test_all_of_it_passes_and_leaves_nothing_behind(tmp_path):
    output = python("-m", "mindspore_envs.selftest", "--device", "CPU", cwd=tmp_path).stdout
    assert re.search(r"MindSpore 2\.\d+.*numpy 1\..*Device: CPU", output, re.DOTALL)
    assert output.endswith(f"\n{2 * len(selftest.CHECKS)} passed, 0 failed, 0 not run\n")
    assert list(tmp_path.iterdir()) == []


def test_it_goes_on_after_a_failure_and_says_what_it_could_not_run(monkeypatch, capsys):
    names = "normalisers", "rollouts with host inference", "gradients"
    monkeypatch.setattr(selftest, "CHECKS", {name: selftest.CHECKS[name] for name in names})
    monkeypatch.delitem(selftest.MODES, "compiled")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    merged = Moments.merged
    monkeypatch.setattr(Moments, "merged", lambda self, rows: merged(self, rows * 1.0001))
    assert main(["selftest"]) == 1
    assert re.search(
        r"normalisers, eager +FAILED\n.*the mean has .*\n"
        r".*host inference, eager +not run: it needs mindspore_envs\[host\]\n"
        r"gradients, eager +ok.*\n\n1 passed, 1 failed, 1 not run",
        capsys.readouterr().out,
    )


def test_a_device_that_cannot_be_used_is_a_failure(monkeypatch, capsys):
    def refuse(device):
        raise RuntimeError(f"No {device} here.")

    monkeypatch.setattr(selftest.ms, "set_device", refuse)
    assert main(["selftest", "--device", "Ascend"]) == 1
    assert re.search(r"Try --device CPU\.\n.*No Ascend here", capsys.readouterr().out)
