"""What to tell the author of a network that uses an operator with no translation."""

import re

from mindspore_envs.bridge.export.conversion.errors import NotConvertible

_PYTHON = {"PyFunc", "PyExecute", "PyInterpret"}
_RANDOM = re.compile(
    r"Rand|Dropout|Bernoulli|Multinomial|Uniform|Normal(?!iz)|Laplace|Poisson|Exponential|Cauchy"
    r"|^Gamma"
)
_BY_MASK = "Keep every element, and choose with ops.where."
_FORMS_THAT_WORK = {
    "MaskedSelect": _BY_MASK,
    "NonZero": _BY_MASK,
    "NonZeroExt": _BY_MASK,
    "TensorToScalar": "Keep it a tensor, with no .item(), and index by it with ops.gather.",
    "switch_layer": "Call every Cell, and choose with ops.where.",
    "InstanceNorm": "Use nn.GroupNorm, with a group for each channel.",
    "CumProd": "For positive numbers, use x.log().cumsum(axis).exp().",
    "Median": "Use ops.sort, and take the middle.",
    "Print": "Take the print out.",
}


def refuse_python(operator: str) -> None:
    if operator in _PYTHON:
        raise NotConvertible(
            f"it calls Python ({operator}), which a file cannot hold. Use only MindSpore's "
            "operators, with no NumPy, .asnumpy() or .item()."
        )


def assignment(operator: str, parameter: str) -> NotConvertible:
    return NotConvertible(
        f"it assigns the Parameter {parameter!r} ({operator}), and a file holds no state. Take "
        "that value as an input and return the new one."
    )


def untranslated(operator: str, reason: str = "") -> NotConvertible:
    """Return the error for an operator. MindIR does not say which line of source it is from."""
    refuse_python(operator)
    if _RANDOM.search(operator):
        return NotConvertible(f"it draws random numbers, with {operator}. Take them as an input.")
    remedy = _FORMS_THAT_WORK.get(operator, "")
    reason = reason or "has no translation to ONNX"
    return NotConvertible(f"its operator {operator} {reason}. {remedy}".rstrip())
