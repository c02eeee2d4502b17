"""The launcher: it builds a device's stand-in if need be, and runs a script or a module on it."""

import importlib
import os
import sys

from tests.devices.stand_ins import VENDORS, building

USAGE = f"Usage: python -m {__package__} {'|'.join(VENDORS)}|CPU (SCRIPT | -m MODULE) [ARGUMENT...]"


def main(arguments):
    if len(arguments) < 2 or arguments[0] not in (*VENDORS, "CPU"):
        raise SystemExit(USAGE)
    device, *command = arguments
    variables = {}
    if vendor := VENDORS.get(device):
        module = importlib.import_module(f"{__package__}.{vendor}")
        variables |= module.environment(building.built(vendor, module.build), device)
        variables |= {"STAND_IN_PYTHON": sys.executable, "STAND_IN_VENDOR": vendor}
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    for name in variables.keys() & os.environ.keys() & {"LD_LIBRARY_PATH", "PATH"}:
        environment[name] += os.pathsep + os.environ[name]
    folders = building.ROOT, variables.get("PYTHONPATH"), os.environ.get("PYTHONPATH")
    environment["PYTHONPATH"] = os.pathsep.join(str(folder) for folder in folders if folder)
    # The loader reads its variables only when a process starts.
    start = [sys.executable, "-m", f"{__package__}.start", device.removesuffix("910A"), *command]
    os.execve(sys.executable, start, environment)


main(sys.argv[1:])
