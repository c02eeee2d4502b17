"""Stand-ins for the vendors' libraries, over which MindSpore's real device plug-ins load.

    python -m tests.devices.stand_ins Ascend|Ascend910A|GPU|CPU script.py arguments...

Kernel selection, partitioning, scheduling and copies are then MindSpore's own. Each of a vendor's
functions is a stub (`building.py`) that sends its arguments (`dispatch.c`) to a second process
(`server.py`). That process holds the device's memory (`memory.py`), reads the arguments
(`calls.py`), and computes with NumPy. So the host cannot read a device's pointer, nor a kernel the
host's, and no kernel waits for the GIL, which MindSpore may hold while it waits for a kernel.

A call has ended when it returns, so the stand-ins show no race of a real stream. Nor do they show
speed, a device's rounding, or which dtypes the vendor's kernels take.

A vendor has a package:

- `__init__.py` has `build(folder)`, which writes the libraries, and `environment(folder, device)`,
  which gives the variables under which MindSpore finds them.
- `api.py` has `find(symbol)`, which gives the function that answers a `Call`, or None.

A call that nothing answers ends the program, and is named. `STAND_IN_LOG=1` lists each symbol at
its first call. Ascend's host claims two cores, or `STAND_IN_CORES`. The stand-ins need Linux on
x86-64, g++ and binutils.
"""

VENDORS = {"Ascend": "ascend", "Ascend910A": "ascend", "GPU": "cuda"}
