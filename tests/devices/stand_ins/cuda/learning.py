"""MindSpore's CUDA kernels for optimisers and losses."""

import numpy as np

from tests.devices.stand_ins import arithmetic
from tests.devices.stand_ins.cuda.kernels import Kernels

kernels = Kernels()
_MEAN, _SUM = 1, 2  # ReductionMode


@kernels.serves("ApplyAdam")
def adam(
    count, batch, gradient, power1, power2, rate, beta1, beta2, epsilon, weight, m, v, nesterov
):
    if batch != 1 or nesterov:
        raise NotImplementedError("Adam is implemented without vmap and Nesterov's momentum.")
    numbers = [each() for each in (power1, power2, rate, beta1, beta2, epsilon)]
    arithmetic.adam(weight(count), m(count), v(count), *numbers, gradient(count))


@kernels.serves("SGD")
def descend(count, dampening, decay, nesterov, rate, momentum, gradient, weight, velocity, is_new):
    weight, velocity, is_new = weight(count), velocity(count), is_new(count)
    step = gradient(count) + decay * weight
    if momentum() > 0:
        velocity[:] = np.where(is_new > 0, step, momentum() * velocity + (1 - dampening) * step)
        is_new[:] = 0
        step = step + momentum() * velocity if nesterov else velocity
    weight -= rate() * step


@kernels.serves("MomentumUpdateVariable")
def descend_with_momentum(count, weight, velocity, rate, gradient, momentum, nesterov):
    weight, velocity, gradient = weight(count), velocity(count), gradient(count)
    velocity[:] = momentum() * velocity + gradient
    weight -= rate() * (gradient + momentum() * velocity if nesterov else velocity)


@kernels.serves("SmoothL1Loss")
def huber(reduction, count, beta, prediction, target, out):
    losses = arithmetic.smooth_l1(prediction(count) - target(count), beta)
    result = {_MEAN: losses.mean(), _SUM: losses.sum()}.get(reduction, losses)
    out(*result.shape)[...] = result


@kernels.serves("SmoothL1LossGrad")
def huber_gradient(reduction, count, beta, prediction, target, dy, dx):
    slope = arithmetic.smooth_l1_slope(prediction(count) - target(count), beta)
    scale = dy() if reduction in (_MEAN, _SUM) else dy(count)
    dx(count)[:] = slope * scale / (count if reduction == _MEAN else 1)
