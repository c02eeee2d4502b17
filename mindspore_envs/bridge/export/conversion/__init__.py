"""Converting a Cell to ONNX or MindIR.

MindSpore compiles the Cell, and the tables in `operators` translate that graph node by node. So an
operator that no table knows is refused, and never written wrongly.
"""

from mindspore_envs.bridge.export.conversion.errors import NotConvertible
from mindspore_envs.bridge.export.conversion.formats import Converted, to_mindir, to_onnx
from mindspore_envs.bridge.export.conversion.graph import onnx_package

__all__ = ["Converted", "NotConvertible", "onnx_package", "to_mindir", "to_onnx"]
