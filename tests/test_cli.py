"""The `mindspore-envs` command."""

import re

import pytest

from mindspore_envs.cli import main
from tests.support import python


@pytest.mark.slow
def test_check_takes_a_factory_from_the_working_folder(tmp_path):
    (tmp_path / "mine.py").write_text("from tests.scripted import Counter as build")
    done = python(
        "-m", "mindspore_envs", "check", "mine:build", "--env-kwargs", '{"limit": 5}', cwd=tmp_path
    )
    assert re.search(r"observation +\(3,\) +float32 +Box", done.stdout)
    assert (done.stdout.splitlines()[-1], done.stderr) == ("No problems found.", "")


@pytest.mark.slow
def test_bench_names_the_backend_that_it_found_fastest(tmp_path):
    done = python("-m", "mindspore_envs", "bench", "CartPole-v1", "--seconds", 0.2, cwd=tmp_path)
    rates = {
        name: int(rate.replace(",", ""))
        for name, rate in re.findall(r"(\w+) +([\d,]+) steps/s", done.stdout)
    }
    assert list(rates) == ["serial", "process", "compiled", "envpool"]
    assert done.stdout.endswith(f'make("CartPole-v1", 16, backend="{max(rates, key=rates.get)}")\n')
    assert done.stderr == ""


@pytest.mark.parametrize(
    "arguments",
    [["check", "tests.scripted.faulty:Strays"], ["check", "None-v0"], ["bench", "None-v0"]],
)
def test_a_failure_is_a_non_zero_exit(arguments):
    assert main(arguments) == 1


@pytest.mark.parametrize("command", ["check", "bench"])
def test_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert "module:factory" in capsys.readouterr().out
