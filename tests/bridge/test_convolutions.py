"""Which of oneDNN's kernels run. It chooses once in a process, so each case has its own."""

import pytest
from numpy.core._multiarray_umath import __cpu_features__

from tests.support import script

PROGRAM = """
    import mindspore as ms
    from mindspore import nn, ops
    from mindspore_envs import ObsNormEnv, make

    def build_env():
        env = ObsNormEnv(make("CartPole-v1", 2))
        env.reset()
        env.step([0, 1])

    def multiply():
        nn.Dense(64, 64)(ops.ones((64, 64))).asnumpy()

    def build_network():
        return nn.Conv2d(4, 8, 4, 2, pad_mode="valid", weight_init="ones")

    {order}
    images = ops.ones((2, 4, 20, 20))
    assert (network(images).asnumpy() == 64).all()
    assert ms.jit(ms.grad(network))(images).asnumpy().max() == 32
    assert (network.to_float(ms.float16)(images).asnumpy() == 64).all()
    """
pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("ONEDNN_VERBOSE", "1")
    return lambda order: script(PROGRAM.format(order=order), tmp_path)


def convolutions(done):
    lines = [line for line in done.stdout.splitlines() if ",exec,cpu,convolution," in line]
    assert any("backward_data" in line for line in lines)
    return "\n".join(lines)


def instruction_set(done):
    return next(line for line in done.stdout.splitlines() if ",isa:" in line)


@pytest.mark.parametrize(
    "order",
    [
        "build_env(); network = build_network(); multiply()",
        pytest.param("network = build_network(); build_env()", marks=pytest.mark.extended),
    ],
)
def test_no_convolution_runs_in_reference_loops(run, order):
    done = run(order)
    assert "ref:" not in convolutions(done)
    assert "RuntimeWarning" not in done.stderr


@pytest.mark.extended
def test_a_convolution_that_comes_too_late_is_told_a_remedy_that_works(run, monkeypatch):
    order = "build_env(); multiply(); network = build_network()"
    done = run(order)
    is_slow = __cpu_features__.get("AVX512_SKX", False)
    assert ("AVX-512" in instruction_set(done)) == is_slow
    assert ("ref:" in convolutions(done)) == is_slow
    assert ("ONEDNN_MAX_CPU_ISA=AVX2" in done.stderr) == is_slow
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert "ref:" not in convolutions(run(order))


@pytest.mark.extended
def test_the_users_own_choice_is_kept(run, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "SSE41")
    assert "SSE4.1" in instruction_set(run("build_env(); network = build_network()"))
