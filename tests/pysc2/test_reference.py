"""The example of the reference that needs PySC2."""

from mindspore_envs import PySC2Env
from tests.reference import run_example
from tools.reference import sections_of


def test_the_example_prints_what_it_shows():
    run_example(sections_of(PySC2Env)["Example"])
