"""The `mindspore-envs` command."""

import re

import pytest

from mindspore_envs.cli import main
from mindspore_envs.cli.script import rollout_lines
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
@pytest.mark.extended
def test_bench_prints_a_script_for_what_it_found_fastest(tmp_path):
    done = python("-m", "mindspore_envs", "bench", "CartPole-v1", "--seconds", 0.2, cwd=tmp_path)
    rows = re.findall(r"(\w+) +([\d,]+) +([\d,]+) steps/s", done.stdout)
    assert [row[0] for row in rows] == ["serial", "process", "compiled", "envpool"]
    rates = {
        (backend, inference): int(rate.replace(",", ""))
        for backend, *pair in rows
        for inference, rate in zip(["graph", "host"], pair, strict=True)
    }
    backend, inference = max(rates, key=rates.get)
    advice = done.stdout.partition("to paste into a script:\n")[2]
    assert f'make("CartPole-v1", 16, backend="{backend}")' in advice
    assert advice.endswith(f'128, inference="{inference}")\n')
    assert done.stderr == ""
    assert_collects(advice, (128, 16))


def test_the_script_flattens_an_observation_that_is_no_vector():
    arguments = {"is_slippery": False}
    assert_collects(
        rollout_lines("FrozenLake-v1", 2, "serial", arguments, False, 3, "graph"), (3, 2)
    )


def assert_collects(advice, shape):
    names = {}
    exec(advice, names)
    with names["env"] as env:
        assert names["rollout"](env.reset())[1]["reward"].shape == shape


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


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"g": 9.8,}', r"at character 1[01], between .*no comma after a last item"),
        ('{"g": False}', r"at character 7, between .* and 'False}'.*true, false and null"),
        ("[1]", "must be a JSON object"),
    ],
)
def test_a_mistake_in_env_kwargs_is_pointed_at(capsys, text, message):
    with pytest.raises(SystemExit):
        main(["check", "Pendulum-v1", "--env-kwargs", text])
    assert re.search(message, capsys.readouterr().err)
