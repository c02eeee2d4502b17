"""Converting Cells to ONNX and MindIR."""

import ast
import errno
import gc
import importlib.util
import inspect
import os
import tempfile
import time
import weakref

import mindspore as ms
import numpy as np
import onnx
import pytest
from mindspore import Parameter, Tensor, nn, ops

from mindspore_envs.bridge.export.conversion import NotConvertible, to_mindir, to_onnx
from mindspore_envs.bridge.order import FENCE_NAME
from mindspore_envs.policy.network import input_name, onnx_runtime, weight_name
from tests.bridge import conversion_cases


class Calling(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, *tensors):
        return self.function(*tensors)


def examples(rows):
    rng = np.random.default_rng(rows)
    x, y = rng.normal(size=(2, rows, 6)).astype(np.float32)
    pictures = rng.normal(size=(rows, 2, 7, 6)).astype(np.float32)
    return [x, y, rng.integers(0, 6, (rows, 6), np.int32), pictures]


X = examples(5)[0]


def run(converted, inputs):
    onnx.checker.check_model(converted.model, full_check=True)
    feeds = {input_name(at): array for at, array in enumerate(inputs)}
    feeds |= {weight_name(at): weight.asnumpy() for at, weight in enumerate(converted.weights)}
    return onnx_runtime().InferenceSession(converted.model.SerializeToString()).run(None, feeds)


def operators(converted):
    return [node.op_type for node in converted.model.graph.node]


@pytest.mark.parametrize("family", conversion_cases.FAMILIES, ids=lambda family: family.__name__)
def test_an_export_gives_what_mindspore_gives_for_any_number_of_rows(family):
    returned = ast.parse(inspect.getsource(family)).body[0].body[0].value
    converted = to_onnx(Calling(family), examples(2), any_rows=True, cpu_tanh=True)
    rng = np.random.default_rng(0)
    for weight in converted.weights:  # A zero or a one would hide a mistake.
        weight.set_data(Tensor(weight.asnumpy() + rng.uniform(0, 0.3, weight.shape), weight.dtype))
    for inputs in map(examples, (1, 5)):
        results = zip(run(converted, inputs), family(*map(Tensor, inputs)), strict=True)
        for expression, (got, wanted) in zip(map(ast.unparse, returned.elts), results, strict=True):
            wanted = wanted.asnumpy()
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), expression
            np.testing.assert_allclose(got, wanted, 2e-5, 2e-5, err_msg=expression)


def along_short_rows(x, y, i, p):
    return (
        ops.log_softmax(x.masked_fill(i == 5, float("-inf")) + 100 * y, -1),
        ops.log_softmax(p, -1),
        ops.log_softmax(x, 0),
        (x - y[0]) / y[:, :1],
        i[:, :1] == i[0],
        p * x[:, None, None] < p[..., :1],
    )


def test_many_short_rows_are_not_broadcast_one_by_one_and_give_the_same():
    inputs = examples(600)
    converted = to_onnx(Calling(along_short_rows), inputs)
    assert operators(converted).count("LogSoftmax") == 1
    assert "Expand" in operators(converted)
    wanted = along_short_rows(*map(Tensor, inputs))
    for got, tensor in zip(run(converted, inputs), wanted, strict=True):
        assert got.shape == tensor.shape
        np.testing.assert_allclose(got, tensor.asnumpy(), 2e-5, 2e-5)


class Scattered(nn.Cell):
    """Its Parameters are in a plain list and a child, and one is never read."""

    def __init__(self):
        super().__init__(auto_prefix=False)
        self.listed = [nn.Dense(6, 6), nn.Dropout(p=0.5).set_train()]
        self.last, self.unused = nn.Dense(6, 2), nn.Dense(6, 2)
        self.tap = Parameter(Tensor(np.zeros((5, 2), np.float32)), "weight")

    def construct(self, x, ignored):
        y = self.last(ops.elu(self.listed[1](self.listed[0](x)))) + self.tap
        return y, y, x, self.tap


def test_a_network_is_converted_outside_training_and_left_as_it_was():
    network = Scattered()
    read = [*network.listed[0].get_parameters(), *network.last.get_parameters(), network.tap]
    names = [weight.name for weight in read]
    converted = to_onnx(network, [X, X])
    assert len(set(names)) < len(names)
    assert [weight.name for weight in read] == names
    assert (network.listed[1].training, network.training) == (True, False)
    assert list(map(id, converted.weights)) == list(map(id, read))
    assert operators(converted) == ["Gemm", "Elu", "Gemm", "Add", *["Identity"] * 3]
    assert [end.name for end in converted.model.graph.output] == [f"output{k}" for k in range(4)]
    assert to_onnx(network, [X, X]).model == converted.model
    network.listed[1].set_train(False)
    for got, wanted in zip(run(converted, [X, X]), network(Tensor(X), Tensor(X)), strict=True):
        np.testing.assert_allclose(got, wanted.asnumpy(), atol=1e-6)


def test_mindir_holds_every_weight_and_needs_no_temporary_folder(tmp_path, monkeypatch):
    network = Scattered()
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path / "no such ~ 文件夹"))
        file, converted = to_mindir(network, [X, X]), to_onnx(network, [X, X])
    (tmp_path / "network.mindir").write_bytes(file)
    loaded = nn.GraphCell(ms.load(str(tmp_path / "network.mindir")))
    got = loaded(Tensor(X), Tensor(X))[0].asnumpy()
    np.testing.assert_allclose(got, run(converted, [X, X])[0], atol=1e-6)


def test_a_conversion_keeps_nothing_of_the_network():
    network = Scattered()
    to_onnx(network, [X, X])
    references = weakref.ref(network), weakref.ref(network.last.weight)
    del network
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def squashed(x):
    return (ops.tanh(x),)


def test_the_tanh_of_the_cpu_is_imitated_only_on_request():
    x, network = np.linspace(-6, 6, 999, dtype=np.float32), Calling(squashed)
    imitated = run(to_onnx(network, [x], cpu_tanh=True), [x])[0]
    np.testing.assert_allclose(imitated, ops.tanh(Tensor(x)).asnumpy(), atol=2e-5)
    assert operators(to_onnx(network, [x])) == ["Tanh"]


def near_zero(x):
    return ops.log1p(x), ops.expm1(x)


def test_log1p_and_expm1_keep_the_digits_of_small_numbers():
    x = X * np.float32(1e-9)
    results = run(to_onnx(Calling(near_zero), [x]), [x])
    np.testing.assert_allclose(results, [np.log1p(x), np.expm1(x)], rtol=1e-5)


COUNT = Parameter(Tensor(np.float32(0)), "count")
FENCE = Parameter(Tensor(np.float32(0)), FENCE_NAME)


def fenced(x):
    ops.assign(FENCE, x[0, 0])
    return (x * 2,)


def test_the_assignment_that_orders_a_device_is_dropped():
    converted = to_onnx(Calling(fenced), [X])
    assert (operators(converted), converted.weights) == (["Mul"], [])


def counting(x):
    ops.assign_add(COUNT, x[0, 0])
    return (x,)


def through_numpy(x):
    return (Tensor(np.tanh(x.asnumpy())),)


def until_large(x):
    while x.abs().sum() < 100:
        x = x * 2
    return (x,)


def noisy(x):
    return (x + ops.standard_normal(x.shape),)


def running_product(x):
    return (ops.cumprod(x, 1),)


def low_bits(x):
    return (x.astype(ms.int32) & 3,)


def misshapen(x):
    return (x.reshape(7, 7),)


def shared_among_rows(x):
    return (x / x.shape[0],)


REFUSED = [
    (counting, "assigns the Parameter 'count'"),
    (through_numpy, r"calls Python \(PyExecute\)"),
    (until_large, "while loop .* depends on the data"),
    (noisy, "random numbers, with StandardNormal"),
    (running_product, "operator CumProd .*cumsum"),
    (low_bits, "operator BitwiseAnd.* integers"),
    (misshapen, "MindSpore cannot compile it"),
    (shared_among_rows, "depends on the number of rows"),
]


@pytest.mark.parametrize(("function", "message"), REFUSED, ids=[each[1] for each in REFUSED])
def test_a_refusal_names_its_cause(function, message):
    with pytest.raises(NotConvertible, match=message):
        to_onnx(Calling(function), [X], any_rows=True)
    assert COUNT.name == "count"


def test_mindir_refuses_python():
    with pytest.raises(NotConvertible, match="calls Python"):
        to_mindir(Calling(through_numpy), [X])


@ops.constexpr
def with_a_full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def needing_the_disk(x):
    return (x * with_a_full_disk(),)


def test_a_full_disk_is_not_blamed_on_the_network():
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        to_onnx(Calling(needing_the_disk), [X])


def test_an_edited_script_gives_the_running_function_or_says_so(tmp_path):
    path, double = tmp_path / "script.py", "def scale(x):\n    return (x * 2,)\n"
    path.write_text(double)
    spec = importlib.util.spec_from_file_location("__main__", path)
    script = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)

    def edit(text):
        path.write_text(text)
        os.utime(path, (time.time() + 5,) * 2)

    edit(f"def other(x):\n    return (x * 3,)\n\n\n{double}")
    np.testing.assert_array_equal(run(to_onnx(Calling(script.scale), [X]), [X])[0], X * 2)
    edit(double.replace("2", "4"))
    with pytest.raises(NotConvertible, match=r"scale in .*script.py was edited"):
        to_onnx(Calling(script.scale), [X])
