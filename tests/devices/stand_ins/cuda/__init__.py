"""The libraries that MindSpore's CUDA plug-in loads: CUDA 11.6, cuDNN 8, and its own kernels."""

import re

from tests.devices.stand_ins import building

_PLUG_IN = building.MINDSPORE / "lib/plugin/libmindspore_gpu.so.11.6"
_KERNELS = building.MINDSPORE / "lib/plugin/gpu/libcuda_ops.so.11"
_LIBRARIES = [
    "libcublas.so.11",
    "libcuda.so.1",
    "libcudart.so.11.0",
    "libcudnn.so.8",
    "libcufft.so.10",
    "libcurand.so.10",
    "libcusolver.so.11",
    "libcusparse.so.11",
    "libnvrtc.so.11.2",
]
_VENDORS_NAME = re.compile(r"cu[A-Za-z]|nvrtc")
# Every call has ended when it returns, so streams and events have nothing to do. Nor is anything
# freed, and no error is pending, since an error ends the program.
_HAS_NOTHING_TO_DO = re.compile(
    r"cu\w*(Destroy|Free|SetStream|Synchronize)\w*"
    r"|cuda(EventQuery|EventRecord|StreamQuery|StreamWaitEvent|GetLastError|SetDevice)"
    r"|cudaHost(Register|Unregister)|cublasSetMathMode"
)


def build(folder):
    needed = building.symbols(_PLUG_IN, "undefined")
    kernels = needed & building.symbols(_KERNELS, "defined")
    vendors = set(filter(_VENDORS_NAME.match, needed))
    idle = dict.fromkeys(filter(_HAS_NOTHING_TO_DO.fullmatch, vendors), building.SUCCEED)
    building.stub_library(folder / "lib64" / _KERNELS.name, kernels | vendors, idle)
    for name in _LIBRARIES:
        building.empty_library(folder / "lib64" / name, version=name)
    for script in folder.glob("lib64/*.map"):
        script.unlink()  # MindSpore would take the ending of its name for a version.
    # MindSpore reads the toolkit's versions from these files' names, and from what nvcc prints.
    for name in ("libcudart.so.11.6.55", "libcudnn.so.8.5.0"):
        (folder / "lib64" / name).touch()
    compiler = folder / "bin" / "nvcc"
    compiler.parent.mkdir()
    compiler.write_text('#!/bin/sh\necho "Cuda compilation tools, release 11.6, V11.6.55"\n')
    compiler.chmod(0o755)


def environment(folder, device):
    return {
        "CUDA_HOME": folder,
        "LD_LIBRARY_PATH": folder / "lib64",
        # The plug-in's own search path would find the real library of this name first.
        "LD_PRELOAD": folder / "lib64" / _KERNELS.name,
    }
