"""The examples of the reference that need a simulator."""

import pytest

from mindspore_envs import envs
from mindspore_envs.compiled.physics.rows import Physics, named_calls
from tests.reference import names_for, run_example_of


@pytest.mark.parametrize("name", names_for("simulators"))
def test_an_example_prints_what_it_shows(name):
    run_example_of(name)


def test_the_reference_has_every_method_of_physics():
    bound = named_calls(envs.Hopper().model)
    own = [name for name in vars(Physics) if not name.startswith("_")]
    described = {name for name in names_for("simulators") if name.startswith("physics.")}
    assert described == {f"physics.{name}" for name in [*own, *bound]}
