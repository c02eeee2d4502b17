"""MuJoCo's functions of vectors, quaternions and matrices, called in its library by a kernel.

They take what they take in Python: the results must be contiguous float64 arrays, and any other
array or tuple is converted. A kernel names each by a symbol, so it holds no address.
"""

import functools
import inspect
import re
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.imputils import lower_builtin
from numba.core.typing import templates

from mindspore_envs.compiled.mujoco_model import mujoco_package
from mindspore_envs.compiled.physics.library import library

# Their C declarations give all sizes, but for pointers to `n` numbers.
_OF_VECTORS = """
    zero3 copy3 scl3 add3 sub3 addTo3 subFrom3 addToScl3 addScl3 normalize3 norm3 dot3 dist3 cross
    mulMatVec3 mulMatTVec3 zero4 unit4 copy4 normalize4 zero fill copy sum L1 scl add sub addTo
    subFrom addToScl addScl normalize norm dot transformSpatial rotVecQuat negQuat mulQuat
    mulQuatAxis axisAngle2Quat quat2Vel subQuat quat2Mat mat2Quat derivQuat quatIntegrate quatZ2Vec
    mat2Rot euler2Quat mulPose negPose trnVecPose eig3 clip min max sign sigmoid
"""
# The shape of each pointer, in the names of the integers that C takes and Python leaves out.
_OF_MATRICES = {
    "mulMatVec": "nr nr,nc nc",
    "mulMatTVec": "nc nr,nc nr",
    "mulVecMatVec": "n n,n n",
    "transpose": "nc,nr nr,nc",
    "symmetrize": "n,n n,n",
    "eye": "n,n",
    "mulMatMat": "r1,c2 r1,c1 c1,c2",
    "mulMatMatT": "r1,r2 r1,c1 r2,c1",
    "mulMatTMat": "c1,c2 r1,c1 r1,c2",
    "sqrMatTD": "nc,nc nr,nc nr",
}
NAMES = tuple(f"mju_{name}" for name in (*_OF_VECTORS.split(), *_OF_MATRICES))
_SCALARS = {"mjtNum": types.float64, "int": types.int32, "void": types.none}
_NUMBERS = (types.Boolean, types.Integer, types.Float)
_DOUBLES = ir.DoubleType().as_pointer()


class _Parameter(NamedTuple):
    name: str
    kind: str  # The C type of a number or an element.
    shape: tuple[int | str, ...]
    is_result: bool


def _parameters_of(declaration: Any) -> list[_Parameter]:
    shapes, found = _OF_MATRICES.get(declaration.name[4:], "").split(), []
    for each in declaration.parameters:
        element = getattr(each.type, "inner_type", each.type)
        shape = getattr(each.type, "extents", ())
        if element is not each.type and not shape and element.name == "mjtNum":
            shape = shapes.pop(0).split(",") if shapes else ["n"]
        is_result = bool(shape) and not element.is_const
        found.append(_Parameter(each.name, element.name, tuple(shape), is_result))
    return found


def _as_doubles(value: Any) -> Any:
    source = np.asarray(value)
    doubles = np.empty(source.shape)
    for at, number in enumerate(source.flat):
        doubles.flat[at] = number
    return doubles


class _Function:
    def __init__(self, declaration: Any) -> None:
        self._name, self._parameters = declaration.name, _parameters_of(declaration)
        self._result = _SCALARS[declaration.return_type.name]
        self._symbol = f"mindspore_envs_{self._name}"
        sizes = {size for parameter in self._parameters for size in parameter.shape}
        self._given = [x for x in self._parameters if x.name not in sizes]
        listed = [
            inspect.Parameter(x.name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for x in self._given
        ]
        self._declared = inspect.Signature(listed)
        llvm.add_symbol(self._symbol, library().address(self._name))

    def _rule(self, parameter: _Parameter) -> str:
        start = f"{self._name}'s {parameter.name} must be"
        if parameter.kind == "char":
            return f"{start} a constant string of three letters from xyzXYZ."
        if not parameter.shape:
            return f"{start} {'an integer' if parameter.kind == 'int' else 'a number'}."
        shapes = {x.name: f"({', '.join(map(str, x.shape))})" for x in self._given if x.shape}
        what = "a writable, contiguous float64 array" if parameter.is_result else "numbers"
        all_shapes = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        return f"{start} {what}, and the shapes must be {all_shapes}."

    def signature(self, args: Any, kws: Any) -> Any:
        try:
            given = self._declared.bind(*args, **kws).args
        except TypeError:
            raise TypingError(f"{self._name} takes {self._declared}.") from None
        kinds = []
        for parameter, kind in zip(self._given, given, strict=True):
            kind = kind if parameter.kind == "char" else types.unliteral(kind)
            if not _fits(parameter, kind):
                raise TypingError(self._rule(parameter))
            kinds.append(kind if parameter.shape else _SCALARS.get(parameter.kind, kind))
        return self._result(*kinds).replace(pysig=self._declared)

    def generate(self, context: Any, builder: Any, signature: Any, values: Any) -> Any:
        passed: dict[Any, Any] = {}
        sizes: dict[Any, Any] = {}
        copies = []
        for parameter, kind, value in zip(self._given, signature.args, values, strict=True):
            if parameter.kind == "char":
                value = context.insert_const_string(builder.module, kind.literal_value)
            elif isinstance(kind, types.NoneType):
                value = _DOUBLES(None)
            elif parameter.shape:
                if not parameter.is_result and not _is_ready(kind):
                    converted = types.Array(types.float64, len(parameter.shape), "C")
                    value = context.compile_internal(builder, _as_doubles, converted(kind), [value])
                    copies.append((kind := converted, value))
                value, shape, is_scattered = _memory_of(context, builder, kind, value)
                flags = [is_scattered]
                for size, length in zip(parameter.shape, shape, strict=True):
                    known = cgutils.intp_t(size) if isinstance(size, int) else length
                    flags.append(builder.icmp_signed("!=", sizes.setdefault(size, known), length))
                with cgutils.if_unlikely(builder, functools.reduce(builder.or_, flags)):
                    context.call_conv.return_user_exc(builder, TypeError, (self._rule(parameter),))
            passed[parameter.name] = value
        arguments = [
            passed[x.name] if x.name in passed else builder.trunc(sizes[x.name], ir.IntType(32))
            for x in self._parameters
        ]
        is_void = self._result is types.none
        result = ir.VoidType() if is_void else context.get_value_type(self._result)
        declared = ir.FunctionType(result, [argument.type for argument in arguments])
        callee = cgutils.get_or_insert_function(builder.module, declared, self._symbol)
        returned = builder.call(callee, arguments)
        for kind, value in copies:
            context.nrt.decref(builder, kind, value)
        return context.get_dummy_value() if is_void else returned


def _fits(parameter: _Parameter, kind: Any) -> bool:
    if parameter.kind == "char":  # MuJoCo would end the process for any other.
        return bool(re.fullmatch("[xyzXYZ]{3}", str(getattr(kind, "literal_value", ""))))
    if not parameter.shape:
        return isinstance(kind, _NUMBERS[:2] if parameter.kind == "int" else _NUMBERS)
    if isinstance(kind, types.Array):
        is_writable = kind.mutable and kind.dtype == types.float64
        is_usable = is_writable if parameter.is_result else isinstance(kind.dtype, _NUMBERS)
        return is_usable and kind.ndim == len(parameter.shape)
    if isinstance(kind, types.NoneType):
        return parameter.name == "diag"
    if parameter.is_result or len(parameter.shape) > 1:
        return False
    if isinstance(kind, types.BaseTuple):
        has_length = isinstance(parameter.shape[0], str) or parameter.shape[0] == len(kind)
        return has_length and all(isinstance(part, _NUMBERS) for part in kind)
    return isinstance(kind, types.List) and isinstance(kind.dtype, _NUMBERS)


def _is_ready(kind: Any) -> bool:
    if isinstance(kind, types.Array):
        return kind.layout == "C" and kind.dtype == types.float64
    return isinstance(kind, types.BaseTuple)


def _memory_of(context: Any, builder: Any, kind: Any, value: Any) -> tuple[Any, Any, Any]:
    """Return a pointer to the doubles of a tuple or array, its shape, and if it is strided."""
    is_scattered = cgutils.false_bit
    if isinstance(kind, types.BaseTuple):
        memory = cgutils.alloca_once(builder, ir.DoubleType(), max(len(kind), 1))
        for at, part in enumerate(cgutils.unpack_tuple(builder, value, len(kind))):
            number = context.cast(builder, part, kind[at], types.float64)
            builder.store(number, cgutils.gep_inbounds(builder, memory, at))
        return memory, [cgutils.intp_t(len(kind))], is_scattered
    array = context.make_array(kind)(context, builder, value)
    shape, strides = (cgutils.unpack_tuple(builder, x) for x in (array.shape, array.strides))
    expected = array.itemsize
    for length, stride in (
        zip(shape[::-1], strides[::-1], strict=True) if kind.layout != "C" else ()
    ):
        matters = builder.icmp_signed(">", length, cgutils.intp_t(1))
        differs = builder.and_(matters, builder.icmp_signed("!=", stride, expected))
        is_scattered, expected = builder.or_(is_scattered, differs), builder.mul(expected, length)
    return array.data, shape, is_scattered


def _register(original: Any, function: _Function) -> None:
    @templates.infer_global(original)
    class Template(templates.AbstractTemplate):
        key, prefer_literal = original, True

        def generic(self, args: Any, kws: Any) -> Any:
            return function.signature(args, kws)

    lower_builtin(original, types.VarArg(types.Any))(function.generate)


def register() -> None:
    mujoco = mujoco_package()
    from mujoco.introspect.functions import FUNCTIONS

    for name in NAMES:
        _register(getattr(mujoco, name), _Function(FUNCTIONS[name]))
