"""Every public call that has a host operator, on each device, against its eager run on the CPU."""

import functools
import pickle

import pytest

from tests.devices.support import run_on
from tests.support import assert_same

# In one worker, the tests share the CPU's results.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("calls")]
TOLERANCE = 1e-4


def results_of(module, *arguments, on, folder):
    run_on(on, "-m", f"tests.devices.{module}", "results", *arguments, cwd=folder, seconds=280)
    return pickle.loads((folder / "results").read_bytes())


def assert_all_same(got, expected):
    """Name every case that differs, and the first of its results that does."""
    assert got.keys() == expected.keys()
    faults = {}
    for name, results in expected.items():
        if tracebacks := [each for each in (results, got[name]) if isinstance(each, str)]:
            faults[name] = tracebacks[0]
            continue
        for key in results:
            try:
                assert_same(got[name][key], results[key], TOLERANCE)
            except AssertionError as error:
                faults.setdefault(name, f"{key}: {error}")
    assert not faults, "\n\n".join(f"{name}, {fault}" for name, fault in faults.items())


@pytest.fixture(scope="module")
def on_the_cpu(tmp_path_factory):
    @functools.cache
    def results(placement):
        folder = tmp_path_factory.mktemp("cpu")
        return results_of("cases", placement, "eager", on="CPU", folder=folder)

    return results


def extended(*case):
    return pytest.param(*case, marks=pytest.mark.extended)


# The first three give each call a graph on each device, and a run in each mode.
@pytest.mark.parametrize(
    ("device", "placement", "mode"),
    [
        ("Ascend", "among_helpers", "jit"),
        ("GPU", "among_helpers", "ms.jit"),
        ("Ascend", "among_helpers", "eager"),
        extended("GPU", "among_helpers", "jit"),
        extended("Ascend", "among_helpers", "ms.jit"),
        extended("GPU", "among_helpers", "eager"),
        extended("Ascend", "in_a_helpers_loop", "ms.jit"),
        extended("GPU", "in_a_helpers_loop", "jit"),
        extended("Ascend", "in_a_row", "ms.jit"),
        extended("GPU", "in_a_row", "jit"),
    ],
)
def test_every_call_gives_the_cpus_values(device, placement, mode, on_the_cpu, tmp_path):
    expected = on_the_cpu(placement)
    assert_all_same(results_of("cases", placement, mode, on=device, folder=tmp_path), expected)


def test_a_view_of_a_weight_is_fresh_in_a_helpers_loop(tmp_path):
    """Only in this placement does a CPU operator that takes the view itself go wrong."""
    placement, call = "in_a_helpers_loop", "disguised_weights_as_actions"
    got, expected = (
        results_of("cases", placement, mode, call, on=on, folder=tmp_path)
        for on, mode in (("GPU", "jit"), ("CPU", "eager"))
    )
    assert_all_same(got, expected)


@pytest.mark.extended
def test_the_kernels_of_the_cuda_stand_in_give_the_cpus_values(tmp_path):
    got, expected = (results_of("cuda_operators", on=on, folder=tmp_path) for on in ("GPU", "CPU"))
    assert_all_same(got, expected)
