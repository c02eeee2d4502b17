"""Crossing between MindSpore and NumPy, with every workaround that this needs."""

import mindspore
import numpy

from mindspore_envs.core.versions import check_mindspore, check_numpy

check_mindspore(mindspore.__version__)
check_numpy(numpy.__version__)
