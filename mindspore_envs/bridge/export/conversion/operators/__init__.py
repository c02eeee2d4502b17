"""The translations of MindSpore's operators, by family.

A translation takes a `Call` and the operator's inputs in MindSpore's order, and returns a Value, or
a sequence of them. Its caller casts them to MindSpore's dtypes, and checks their shapes.
"""

from mindspore_envs.bridge.export.conversion.operators import (
    activations,
    arithmetic,
    indexing,
    layers,
    recurrent,
    reductions,
    shapes,
    windows,
)

_FAMILIES = activations, arithmetic, indexing, layers, recurrent, reductions, shapes, windows
TRANSLATIONS = {name: each for family in _FAMILIES for name, each in family.TABLE.items()}

# Operators that overwrite their first input, and the operator that gives its new value.
IN_PLACE = {
    f"Inplace{name}": name
    for name in (
        *("AddExt", "SubExt", "SubScalar", "Mul", "Muls", "Div", "Divs", "DivMod", "DivMods"),
        *("RemainderTensorTensor", "RemainderTensorScalar", "ClampScalar", "ClampTensor"),
        *("ReLU", "SiLU", "Sigmoid", "Tanh", "Hardtanh", "Threshold", "Elu"),
        *("Exp", "Log", "Floor", "Sign", "MaskedFillScalar"),
    )
} | {
    "InplaceAddsExt": "AddExt",
    "InplaceFloorDivide": "FloorDiv",
    "InplaceFloorDivides": "FloorDiv",
    "InplaceMaskedFillTensor": "MaskedFill",
    "InplaceZero": "ZerosLike",
    **dict.fromkeys(("InplaceCopy", "InplaceFillScalar", "InplaceFillTensor", "Assign"), "Copy"),
    "AssignAdd": "Add",
    "AssignSub": "Sub",
}
