"""The examples of the reference that need another trainer."""

import pytest

from tests.reference import names_for, run_example_of


@pytest.mark.parametrize("name", names_for("trainers"))
def test_an_example_prints_what_it_shows(name):
    run_example_of(name)
