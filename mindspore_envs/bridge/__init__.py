"""Crossing between MindSpore and NumPy, with every workaround that this needs."""

import mindspore

from mindspore_envs.core.versions import check_mindspore

check_mindspore(mindspore.__version__)
