"""Arithmetic that the devices' kernels share, and that NumPy does not have in one call."""

import math

import numpy as np

erf = np.vectorize(math.erf, otypes=[float])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def log_sum_exp(x, axis):
    """The result keeps the axis, with a length of 1."""
    return np.logaddexp.reduce(x, axis, keepdims=True)


def log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def log_softmax_gradient(gradient, result, axis):
    return gradient - np.exp(result) * gradient.sum(axis, keepdims=True)


def softmax(x, axis):
    return np.exp(log_softmax(x, axis))


def softmax_gradient(gradient, result, axis):
    return result * (gradient - (gradient * result).sum(axis, keepdims=True))


def smooth_l1(error, beta):
    return np.where(abs(error) < beta, error * error / (2 * beta), abs(error) - beta / 2)


def smooth_l1_slope(error, beta):
    return np.clip(error / beta, -1, 1)


def one_hot(indices, depth, on, off, axis):
    return np.moveaxis(np.where(indices[..., None] == np.arange(depth), on, off), -1, axis)


def adam(weight, mean, variance, beta1_power, beta2_power, rate, beta1, beta2, epsilon, gradient):
    """One step of Adam, in place. As in MindSpore, the rate is corrected for bias, not epsilon."""
    mean += (gradient - mean) * (1 - beta1)
    variance += (gradient * gradient - variance) * (1 - beta2)
    rate = rate * np.sqrt(1 - beta2_power) / (1 - beta1_power)
    weight -= rate * mean / (np.sqrt(variance) + epsilon)


def strided_slice(starts, stops, steps, begin=0, end=0, ellipsis=0, new_axis=0, shrink=0):
    """The NumPy index that StridedSlice's arguments mean. Each mask has a bit for each entry."""
    index = []
    for number, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        bit = 1 << number
        if ellipsis & bit:
            index.append(...)
        elif new_axis & bit:
            index.append(None)
        elif shrink & bit:
            index.append(start)
        else:
            index.append(slice(None if begin & bit else start, None if end & bit else stop, step))
    return tuple(index)


def segment_sum(values, segments, count):
    """Sum the rows of `values` by their segments. A row with a negative segment is dropped."""
    sums = np.zeros((count, *values.shape[segments.ndim :]), values.dtype)
    np.add.at(sums, segments[segments >= 0], values[segments >= 0])
    return sums


def multinomial(rng, weights, count, replace=True):
    """`count` indices for each row, drawn in proportion to its weights."""
    rows = weights.reshape(-1, weights.shape[-1]).astype(float)
    return np.array([rng.choice(len(row), count, replace, row / row.sum()) for row in rows])
