"""The examples and the manual's code blocks run as they stand."""

import re
import runpy

import pytest

from tests.support import ROOT, python, script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def example(name, *arguments, cwd):
    return python(ROOT / "examples" / f"{name}.py", *arguments, cwd=cwd)


def score(output, who="Mean return"):
    return float(re.search(rf"{who} over \d+ episodes: (\S+)", output)[1])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("one_episode", r"compiled: (\d+)\.0\neager: +\1\.0"),
        ("replay_buffer", r"1600 transitions, [1-9]\d* of them final"),
        ("custom_gymnasium", r"arrivals in 200 steps: \d\d+\nmean return: -[23]\."),
        ("asynchronous", r"step: 600 steps.*\nsend and recv: 300 steps"),
        ("ball", r"mean reward: 0\.4"),
        ("custom_ops", r"arrivals in 800 steps: \d\d+"),
    ],
)
def test_short_example(name, expected, tmp_path):
    done = example(name, cwd=tmp_path)
    assert re.search(expected, done.stdout), done.stdout
    assert done.stderr == ""


def test_ppo_learns_the_compiled_cartpole_and_scores_the_same_on_gymnasiums(tmp_path):
    trained = example("ppo", "--steps", 100_000, "--backend", "compiled", cwd=tmp_path)
    assert score(trained.stdout) >= 475
    assert "WARNING" not in trained.stderr
    folder = tmp_path / "runs" / "CartPole-v1"
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")
    loaded = example("ppo", "--load", folder / "agent.ckpt", cwd=tmp_path)
    assert score(loaded.stdout) == pytest.approx(score(trained.stdout), abs=10)


def test_ppo_learns_cartpole_and_its_checkpoint_scores_the_same(tmp_path):
    trained = example("ppo", "--steps", 100_000, cwd=tmp_path)
    assert score(trained.stdout) >= 475
    loaded = example("ppo", "--load", tmp_path / "runs/CartPole-v1/agent.ckpt", cwd=tmp_path)
    assert score(loaded.stdout) == score(trained.stdout)


def test_ppo_learns_the_compiled_ball(tmp_path):
    assert score(example("ppo", "--env", "ball:Ball", "--steps", 60_000, cwd=tmp_path).stdout) > 80


def test_mappo_beats_a_random_policy(tmp_path):
    output = example("mappo", "--steps", 60_000, cwd=tmp_path).stdout
    assert score(output, "Mean return of an agent") > score(output, "A random policy's") + 4


def test_ppo_runs_eagerly_on_continuous_actions(tmp_path):
    flags = "--env Pendulum-v1 --mode pynative --steps 512 --num-envs 4 --epochs 1 --episodes 4"
    assert -2000 < score(example("ppo", *flags.split(), cwd=tmp_path).stdout) < 0


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_the_code_on_a_page_runs_from_top_to_bottom(page, tmp_path):
    assert "[WARNING]" not in script("\n".join(BLOCK.findall(page.read_text())), tmp_path).stderr


def test_the_api_reference_is_the_docstrings():
    page = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["page"]()
    assert (ROOT / "docs" / "api.md").read_text() == page, "Run python docs/make_api.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
