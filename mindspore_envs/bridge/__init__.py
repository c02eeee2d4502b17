"""Crossing between MindSpore and NumPy, with every workaround that this needs."""

import mindspore

from mindspore_envs.bridge.versions import check_mindspore

check_mindspore(mindspore.__version__)
