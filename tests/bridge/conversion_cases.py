"""Expressions as people write them, by family, for the conversion to ONNX.

Each function takes `x` and `y`, float32 of shape (rows, 6); `i`, int32 of that shape and from 0 to
5; and `p`, pictures of shape (rows, 2, 7, 6). The layers are globals, so their Parameters' names
repeat.
"""

import mindspore as ms
import numpy as np
from mindspore import Tensor, mint, nn, ops
from mindspore.mint.nn import functional

from mindspore_envs.bridge import on_cpu

TABLE = Tensor(np.arange(18, dtype=np.float32).reshape(6, 3) / 7)
ELU = nn.ELU()
CELU = nn.CELU()
SELU = nn.SeLU()
MISH = nn.Mish()
GELU = nn.GELU()
GELU_2 = nn.GELU(False)
SILU = nn.SiLU()
PRELU = nn.PReLU(6)
PRELU_2 = nn.PReLU(2)
LEAKY_RELU = nn.LeakyReLU()
HSWISH = nn.HSwish()
LOG_SIGMOID = nn.LogSigmoid()
HARDTANH = nn.Hardtanh()
FLATTEN = nn.Flatten()
ZERO_PAD2D = nn.ZeroPad2d(1)
PAD = nn.Pad(((0, 0), (1, 2)))
EMBEDDING = nn.Embedding(6, 3)
DENSE = nn.Dense(6, 3)
DENSE_2 = nn.Dense(6, 3, has_bias=False)
MINT_LINEAR = mint.nn.Linear(6, 3)
CONV2D = nn.Conv2d(2, 3, 3)
CONV2D_2 = nn.Conv2d(2, 3, (2, 4), 2, has_bias=True)
CONV2D_3 = nn.Conv2d(2, 4, 2, pad_mode="pad", padding=(0, 1, 2, 3), group=2)
CONV2D_4 = nn.Conv2d(2, 3, 2, pad_mode="valid", dilation=2)
CONV1D = nn.Conv1d(2, 3, 2, has_bias=True)
CONV3D = nn.Conv3d(1, 2, 2)
CONV2D_TRANSPOSE = nn.Conv2dTranspose(2, 3, 3, 2)
MAX_POOL2D = nn.MaxPool2d(2, 2)
MAX_POOL2D_2 = nn.MaxPool2d(3, 2, "same")
MAX_POOL2D_3 = nn.MaxPool2d(3, 2, "pad", 1)
AVG_POOL2D = nn.AvgPool2d(2, 2)
AVG_POOL2D_2 = nn.AvgPool2d(3, 2, "same")
MAX_POOL1D = nn.MaxPool1d(2, 2)
ADAPTIVE_AVG_POOL2D = nn.AdaptiveAvgPool2d(1)
ADAPTIVE_AVG_POOL2D_2 = nn.AdaptiveAvgPool2d((3, 2))
LAYER_NORM = nn.LayerNorm((6,))
LAYER_NORM_2 = nn.LayerNorm((7, 6), 2, 2)
BATCH_NORM1D = nn.BatchNorm1d(6)
BATCH_NORM2D = nn.BatchNorm2d(2)
GROUP_NORM = nn.GroupNorm(2, 2)
DROPOUT = nn.Dropout(p=0.5)
GRU_CELL = nn.GRUCell(6, 6)
LSTM_CELL = nn.LSTMCell(6, 6)
RNN_CELL = nn.RNNCell(6, 6)
GRU = nn.GRU(6, 16, batch_first=True)
LSTM = nn.LSTM(6, 6, batch_first=True)
LSTM_2 = nn.LSTM(6, 3, 2, batch_first=True, bidirectional=True)
MULTIHEAD_ATTENTION = nn.MultiheadAttention(6, 2, batch_first=True)
CONV2D_TRANSPOSE_2 = nn.Conv2dTranspose(2, 3, 4, 2, "pad", 1, has_bias=True)
CONV2D_5 = nn.Conv2d(2, 3, 4, dilation=2)
ADAPTIVE_MAX_POOL2D = nn.AdaptiveMaxPool2d((3, 2))


def wide(x):
    return on_cpu.cast(x, ms.float64)


def with_a_column_set(x, y):
    z = x * 2
    z[:, 1] = y[:, 0]
    return z


def with_sums_in_place(x, y):
    z = x * 2
    z += y
    z *= 2
    return z


def with_a_read_before_a_write(x, y):
    z = x * 2
    before = z + 1
    z += y
    return before * z


def by_a_condition(x, y):
    if x.abs().sum() > 0:
        return x * 2
    return y


def by_a_loop(x):
    turn = Tensor(0)
    while turn < 3:
        x, turn = x * 2, turn + 1
    return x


def activations(x, y, i, p):
    return (
        ops.relu(x),
        ops.relu6(x * 4),
        ops.elu(x),
        ops.celu(x, 0.7),
        ops.selu(x),
        ops.mish(x),
        ops.gelu(x),
        ops.gelu(x, approximate="tanh"),
        ops.silu(x),
        ops.softplus(x * 20),
        ops.softplus(x, 2, 1),
        ops.softsign(x),
        ops.hardtanh(x),
        ops.hardswish(x * 3),
        ops.hardsigmoid(x * 3),
        ops.hardshrink(x),
        ops.softshrink(x),
        ops.leaky_relu(x, 0.1),
        ops.logsigmoid(x),
        ops.sigmoid(x),
        ops.tanh(x),
        ops.tanhshrink(x),
        ops.threshold(x, 0.1, 2.0),
        ops.glu(x),
        ops.fast_gelu(x),
        ops.softmin(x),
        x.tanh(),
        x.sigmoid(),
        ELU(x),
        CELU(x),
        SELU(x),
        MISH(x),
        GELU(x),
        GELU_2(x),
        SILU(x),
        PRELU(x),
        PRELU_2(p),
        LEAKY_RELU(x),
        HSWISH(x),
        LOG_SIGMOID(x),
        HARDTANH(x),
        functional.relu(x),
        functional.silu(x),
        functional.hardswish(x),
        functional.glu(x),
        mint.tanh(x),
        ops.softmax(x),
        ops.log_softmax(x),
        ops.log_softmax(p, 1),
        ops.softmax(p, 2),
        mint.softmax(x, 1),
        ops.logsigmoid(x * 30),
        ops.log_softmax(x.reshape(-1, 2, 3), 1),
        ops.softmax(x.masked_fill(i > 4, float("-inf"))),
        ops.elu(x.astype(ms.float64)),
        functional.prelu(x, TABLE[:, 0]),
        functional.softshrink(x),
        functional.hardsigmoid(x),
    )


def arithmetic(x, y, i, p):
    return (
        x + y,
        x - 2,
        x * i,
        x / y,
        i / 2,
        -x,
        x**2,
        2**x,
        i**2,
        x.abs() ** y,
        x // y,
        (i - 3) // 2,
        x % y,
        (i - 3) % 4,
        ops.fmod(x, y),
        ops.div(x, y, rounding_mode="trunc"),
        ops.rsqrt(x.abs()),
        x.abs().sqrt(),
        ops.sign(x),
        ops.sign(i - 2),
        ops.log1p(x.abs()),
        ops.expm1(x),
        x.exp(),
        x.abs().log(),
        ops.log2(x.abs()),
        ops.log10(x.abs()),
        x.square(),
        x.reciprocal(),
        x.floor(),
        x.ceil(),
        x.round(),
        x.trunc(),
        x.sin(),
        x.cos(),
        x.tan(),
        x.atan(),
        ops.atan2(x, y),
        ops.atanh(x / 9),
        ops.asinh(x),
        x.sinh(),
        x.cosh(),
        ops.erf(x),
        ops.erfc(x),
        ops.maximum(x, y),
        ops.minimum(i, 3),
        x.clip(-1, 0.5),
        ops.clamp(x, min=0),
        ops.clamp(x, y, y + 1),
        ops.clip_by_value(x, -1, 1),
        i.clamp(1, 3),
        mint.clamp(x, -1, 1),
        ops.lerp(x, y, 0.3),
        ops.logaddexp(x, y),
        ops.xlogy(x, y.abs()),
        ops.addn([x, y, x]),
        mint.add(x, y, alpha=2),
        mint.sub(x, y),
        mint.div(x, y),
        mint.pow(x, 2),
        x.add(y),
        x.sub(y),
        ops.nan_to_num(x.log(), 0.0),
        ops.isnan(x.log()),
        ops.isfinite(x / i),
        ops.isinf(x / i),
        x > y,
        x <= 0,
        i == 2,
        i != 2,
        i >= 2,
        (x > 0) & (y > 0),
        ops.logical_or(x > 0, y > 0),
        ~(x > 0),
        (x > 0) ^ (y > 0),
        (x > 0) == (y > 0),
        (x > 0) * y,
        ops.where(x > 0, x, y),
        ops.where(x > 0, x, 0.0),
        ops.where(x > 0, y > 0, i > 2),
        ops.select(x > 0, i.astype(ms.uint8), (i + 1).astype(ms.uint8)),
        ops.where(x > 0, i.astype(ms.int16), (i + 1).astype(ms.int16)),
        mint.where(x > 0, x, y),
        x.masked_fill(y > 0, -1e9),
        ops.masked_fill(x, y[:, :1] > 0, float("-inf")),
        x.astype(ms.int32),
        x.bool(),
        x.half() * 2,
        i.astype(ms.uint8) / 255,
        i.astype(ms.uint8) + i.astype(ms.uint8),
        ops.stop_gradient(x),
        ops.zeros_like(x),
        ops.ones_like(i),
        ops.full(x.shape, 2.5, dtype=ms.float32),
        ops.full_like(x, 3),
        ops.zeros((x.shape[0], 2)),
        mint.ones((x.shape[0], 2)),
        x.new_zeros((x.shape[0], 2)),
        x.copy(),
        on_cpu.sqrt(on_cpu.add_to_parameter(wide(x * x), wide(y * y))),
        on_cpu.rounded(on_cpu.cast(x, ms.float64)),
        ops.tanh(x.astype(ms.float64)),
        ops.isclose(x, y, 0.5),
        ops.addcmul(x, x, y, 2.0),
        ops.hypot(x, y),
        ops.logit(ops.sigmoid(x)),
        ops.atan2(x * 0, y * 0),
        i.astype(ms.uint8) - 3,
        i > 2.5,
        i * 0.5,
        ops.linspace(0, 1, 6) * x,
        ops.relu(i - 2),
    )


def shapes(x, y, i, p):
    return (
        ops.stack([x, y])[0],
        ops.stack([x, y], 1),
        ops.stack((x, y), -1),
        ops.cat([x, y], 1),
        mint.cat([x, y], -1),
        ops.split(x, 2, 1)[1],
        ops.split(x, [1, 5], 1)[1],
        ops.split(x, 4, 1)[1],
        x.chunk(3, -1)[2],
        ops.chunk(x, 4, 1)[2],
        ops.unstack(x, 1)[3],
        x.unbind(1)[2],
        mint.split(x, 2, 1)[1],
        mint.chunk(x, 2, 1)[1],
        x[:, 1],
        x[:, -1],
        x[..., 1:5:2],
        x[:, ::-1],
        x[:, None],
        p[:, 1, ..., None, -3:],
        p[:, :, 5:1:-2],
        x[:, [0, 2]],
        x[ops.arange(x.shape[0]), i[:, 0]],
        TABLE[i],
        TABLE[i - 3],
        x.narrow(1, 1, 2),
        ops.slice(x, (0, 1), (-1, 2)),
        x.reshape(-1, 2, 3),
        x.view(x.shape[0], 3, 2),
        p.flatten(start_dim=1),
        FLATTEN(p),
        mint.flatten(p, 1),
        x.unsqueeze(1).squeeze(1),
        mint.unsqueeze(x, 1),
        p.transpose(0, 2, 3, 1),
        p.swapaxes(1, 2),
        p.permute(0, 3, 1, 2),
        mint.transpose(p, 1, 2),
        x.T.T,
        ops.broadcast_to(x[:, None], (-1, 3, 6)),
        x[:, :1].expand_as(y),
        ops.tile(x, (1, 2)),
        ops.repeat_interleave(x, 2, 1),
        ops.flip(x, (1,)),
        ops.pad(x, (1, 2)),
        ops.pad(p, (1, 2, 0, 1), value=3.0),
        ops.pad(p, (1, 2, 0, 1), mode="reflect"),
        ops.pad(p, (1, 2, 0, 1), mode="replicate"),
        ZERO_PAD2D(p),
        PAD(x),
        ops.gather(TABLE, i, 0),
        ops.gather(x, i, 1, 1),
        ops.gather_elements(x, 1, i[:, :2]),
        mint.gather(x, 1, i[:, :2]),
        ops.index_select(x, 1, Tensor([1, 0])),
        ops.one_hot(i, 6),
        ops.one_hot(i - 1, 4, Tensor(2.0), Tensor(-1.0), 1),
        EMBEDDING(i),
        ops.tril(p),
        ops.triu(p, 1),
        ops.tensor_scatter_elements(x, i[:, :1], y[:, :1], 1),
        with_a_column_set(x, y),
        with_sums_in_place(x, y),
        ops.pad(p, (1, -2)),
        ops.pad(p, (1, 2, 1, 1), mode="circular"),
        ops.scatter(x, 1, i[:, :1], y[:, :1]),
        ops.bucketize(x, [0.0, 1.0]),
        mint.unbind(x, 1)[1],
        mint.narrow(x, 1, 1, 2),
        x[:, 4::-2],
        x[:, -100:2],
        ops.gather_elements(x > 0, 1, i),
        with_a_read_before_a_write(x, y),
    )


def reductions(x, y, i, p):
    return (
        x.sum(1),
        x.sum(-1, keepdims=True),
        p.sum((1, 3)),
        i.sum(1),
        (x > 0).sum(1),
        x.mean(1),
        p.mean((2, 3)),
        x.max(axis=1),
        ops.max(x, 1)[1],
        ops.min(x, 1, True)[0],
        ops.amax(p, (1, 2)),
        ops.amin(i, 1),
        x.prod(1),
        (x > 1).any(1),
        (x > -1).all(1),
        ops.logsumexp(x * 50, 1),
        x.std(1),
        x.var(1),
        ops.std(x, 1),
        ops.var(x, 1),
        ops.norm(x, dim=1),
        ops.norm(x, 1, 1),
        ops.L2Normalize(1)(x),
        x.argmax(1),
        x.argmin(-1),
        ops.argmax(p, 1, True),
        ops.argmin(i, 1),
        ops.argmax(i, 1),
        ops.Argmax(1)(x),
        mint.sum(x, 1),
        mint.mean(x, 1, True),
        mint.max(x, 1)[0],
        mint.any(x > 0, 1),
        x.cumsum(1),
        ops.cumsum(i, 1),
        ops.topk(x, 2)[1],
        ops.sort(x)[0],
        ops.argsort(i, 1, True),
        x + TABLE.sum() * TABLE.max(),
        ops.logsumexp(x.masked_fill(i > 4, float("-inf")), 1),
        ops.cosine_similarity(x, y),
        ops.count_nonzero(i, 1),
        i.long().argmax(1),
    )


def layers(x, y, i, p):
    return (
        DENSE(x),
        DENSE_2(x),
        DENSE(p),
        MINT_LINEAR(x),
        MINT_LINEAR(p),
        x @ TABLE,
        p @ TABLE,
        x @ TABLE[:, 0],
        p @ p.swapaxes(-1, -2),
        ops.bmm(x[:, :, None], y[:, None]),
        mint.matmul(p, TABLE),
        mint.bmm(x[:, :, None], y[:, None]),
        ops.BatchMatMul(True, False)(p, p),
        CONV2D(p),
        CONV2D_2(p),
        CONV2D_3(p),
        CONV2D_4(p),
        CONV1D(p[:, :, 0]),
        CONV3D(p[:, None]),
        CONV2D_TRANSPOSE(p),
        MAX_POOL2D(p),
        MAX_POOL2D(ZERO_PAD2D(p)),
        AVG_POOL2D_2(ZERO_PAD2D(p)),
        MAX_POOL2D_2(p),
        MAX_POOL2D_3(p),
        AVG_POOL2D(p),
        AVG_POOL2D_2(p),
        ops.avg_pool2d(p, 3, 2, 1),
        MAX_POOL1D(p[:, 0]),
        ops.max_pool2d(p, 2),
        ops.avg_pool2d(p, 2, 2),
        ADAPTIVE_AVG_POOL2D(p),
        ADAPTIVE_AVG_POOL2D_2(p),
        ops.interpolate(p, (14, 12)),
        ops.interpolate(p, (9, 4), mode="bilinear"),
        LAYER_NORM(x),
        LAYER_NORM_2(p),
        BATCH_NORM1D(x),
        BATCH_NORM2D(p),
        GROUP_NORM(p),
        DROPOUT(x),
        ops.cross(x[:, :3], y[:, :3], 1),
        CONV2D_TRANSPOSE_2(p),
        CONV2D_5(p),
        ops.max_pool2d(p, 3, 2, 1, ceil_mode=True),
        ADAPTIVE_MAX_POOL2D(p),
    )


def sequence_layers(x, y, i, p):
    return (
        GRU_CELL(x, y),
        LSTM_CELL(x, (y, y))[1],
        RNN_CELL(x, y),
        GRU(p[:, 0, :3], ops.tile(y, (1, 3))[None, :, :16])[0],
        LSTM(p[:, 0], (x[None], y[None]))[0],
        LSTM_2(p[:, 0])[0],
        MULTIHEAD_ATTENTION(p[:, 0], p[:, 1], p[:, 1])[0],
    )


def control_flow(x, y, i, p):
    return (
        by_a_condition(x, y),
        by_a_loop(x),
    )


def recent_mint(x, y, i, p):
    return functional.softplus(x), mint.mul(x, 2), functional.dropout(x, 0.5, False)


FAMILIES = [activations, arithmetic, shapes, reductions, layers, sequence_layers, control_flow]
if tuple(map(int, ms.__version__.split(".")[:2])) >= (2, 10):  # A CPU could not always run these.
    FAMILIES.append(recent_mint)
