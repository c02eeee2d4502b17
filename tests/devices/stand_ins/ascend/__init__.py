"""The libraries of Ascend's toolkit, CANN, as MindSpore's plug-in needs to find them.

MindSpore logs an error about CANN's Python package `te`, and goes on. Only GE would use it.
"""

import re

from tests.devices.stand_ins.building import (
    HERE,
    MINDSPORE,
    SUCCEED,
    empty_library,
    stub_library,
    symbols,
)

CHIPS = {"Ascend": "Ascend910B1", "Ascend910A": "Ascend910A"}

# MindSpore looks for its toolkit in a folder named Ascend, and for some of it through `latest`.
_TOOLKIT = "Ascend/cann"
_OTHER_LIBRARIES = (
    *("acl_op_compiler", "acl_rt", "acl_tdt_channel", "ge_runner", "graph", "hccl"),
    *("msprofiler", "nnopbase", "opapi", "profapi", "runtime", "shmem"),
)
_LOOK_UP_BY_NAME = (
    "plugin/libmindspore_ascend.so.2",
    "plugin/libmindspore_ops_ascend.so",
    "plugin/ascend/libmindspore_ascend_res_manager.so",
)
_PLUG_IN = (
    *_LOOK_UP_BY_NAME,
    "libmindspore_ge_backend.so",
    "plugin/ascend/libd_collective.so",
    "plugin/ascend/libmindspore_graph_ir.so",
)
_IN_CPP = {"_ZN2ge13StatusFactory8InstanceEv", "aclrtLaunchCallback", "aclrtProcessReport"}

# A call has ended when it returns, and the server frees nothing, so these have nothing to do.
_IDLE = (
    r"aclrt(Synchronize|Destroy|Free|Release|Reset|Set|Record|StreamWait|CtxSet|Allocator(?!Create)|Use)\w*",
    r"aclrt(MapMem|UnmapMem|GetLastError|SubscribeReport)|aclDestroy\w+|acl(nn)?(Init|Finalize)",
    r"aclSet(AclOpExecutorRepeatable|Compileopt|TensorConst|TensorFormat|TensorPlaceMent|TensorDescName)",
    r"aclopSetCompileFlag|HcclSetConfig|acltdt\w+|aclmdl(Init|Finalize)Dump",
)
# GE is Ascend's graph engine. MindSpore describes operators in its classes under any backend.
# They hold nothing here, and whatever would compile or run a graph of GE's is left unanswered.
_NULL_AT = "movq $0, {0}(%rdi); movq $0, {0}+8(%rdi); movq %rdi, %rax; ret".format
_GE_BODIES = {
    # Each of these is a shared_ptr, which an Operator has behind its table of virtual functions.
    r"_ZN2ge\d+(AscendString|Graph|Shape|Tensor(Desc|Type)?|Promote)C[12]E.*": _NULL_AT(0),
    r"_ZN2ge(8OperatorC[12]E|15OperatorFactory14CreateOperator).*": _NULL_AT(8),
    r"_ZN2ge15OperatorFactory9IsExistOp.*": "movl $1, %eax; ret",
    r"_ZNK2ge(8Operator7GetAttr|5Shape9GetDimNum).*": SUCCEED,
    r"_ZNK?2ge7Session([CD][12]E|\d+(Register|Unregister)).*": SUCCEED,
    r"_ZN2ge(8Operator|10TensorDesc|\d+\w+RegisterC[12]E|12GEInitialize|10GEFinalize).*": SUCCEED,
}


def build(folder):
    bodies = dict.fromkeys(_IDLE, SUCCEED) | _GE_BODIES
    wanted, native = _wanted_symbols(), {}
    for name in wanted:
        if matches := [body for pattern, body in bodies.items() if re.fullmatch(pattern, name)]:
            native[name] = matches[0]
    main = folder / _TOOLKIT / "lib64" / "libascendcl.so"
    stub_library(main, wanted, native, [HERE / "ascend" / "in_process.cc"])
    for name in _OTHER_LIBRARIES:
        empty_library(main.with_name(f"lib{name}.so"), needs=main)
    (folder / _TOOLKIT).with_name("latest").symlink_to("cann")
    # MindSpore warns unless it finds a version that it knows.
    (folder / _TOOLKIT / "compiler").mkdir()
    (folder / _TOOLKIT / "compiler" / "version.info").write_text("Version=9.1.0\n")


def environment(folder, device):
    toolkit = folder / _TOOLKIT
    return {
        "ASCEND_HOME_PATH": toolkit,
        "ASCEND_OPP_PATH": toolkit / "opp",
        "LD_LIBRARY_PATH": toolkit / "lib64",
        # Without a path, so that a space in the checkout's does not split the list.
        "LD_PRELOAD": "libascendcl.so libshmem.so",
        "PYTHONPATH": toolkit / "opp/built-in/op_impl/ai_core/tbe",
        "STAND_IN_CHIP": CHIPS[device],
    }


def _wanted_symbols():
    """What the plug-in links against, and what it may ask `dlsym` for."""
    linked = set().union(*[symbols(MINDSPORE / "lib" / name, "undefined") for name in _PLUG_IN])
    names = {name for name in linked if re.match(r"_ZNK?2ge|acl|Hccl|hal[A-Z]", name)}
    for library in _LOOK_UP_BY_NAME:
        text = (MINDSPORE / "lib" / library).read_bytes()
        names |= {name.decode() for name in re.findall(rb"(?:acl|Hccl)[a-zA-Z0-9]+(?=\0)", text)}
    kernels = {name.removesuffix("GetWorkspaceSize") for name in names if name.startswith("aclnn")}
    names |= kernels | {f"{name}GetWorkspaceSize" for name in kernels}
    return names - _IN_CPP
