"""The launcher's second half: it sets the device, and runs the command as `python` would."""

import runpy
import sys
from pathlib import Path

import mindspore as ms

if __name__ == "__main__":
    # Left to choose, MindSpore would use the CPU without a word if the plug-in had not loaded.
    ms.set_device(sys.argv[1])
    if sys.argv[2] == "-m":
        sys.argv = sys.argv[3:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = sys.argv[2:]
        sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
        runpy.run_path(sys.argv[0], run_name="__main__")
