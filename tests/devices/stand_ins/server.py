"""The process that plays the device: it answers the host's calls one by one, until the host ends.

If a call fails, the server ends with a traceback, and dispatch.c then ends the host.
"""

import contextlib
import functools
import importlib
import os
import sys

import numpy as np

from tests.devices.stand_ins import host
from tests.devices.stand_ins.calls import Call


def serve(find):
    @functools.cache
    def look_up(name_address, name_length):
        symbol = host.read(name_address, name_length).decode()
        if os.environ.get("STAND_IN_LOG"):
            print(f"stand-in: {symbol}", file=sys.stderr)
        if (function := find(symbol)) is None:
            raise SystemExit(f"The stand-in does not implement {symbol}.")
        return symbol, function

    while True:
        *registers, stack, name_address, name_length = host.next_call()
        symbol, function = look_up(name_address, name_length)
        result = function(Call(symbol, registers[:6], registers[6:], stack))
        host.finish_call(result or 0)


if __name__ == "__main__":
    np.seterr(all="ignore")  # A device makes infinities and NaNs without a word.
    api = importlib.import_module(f"{__package__}.{os.environ['STAND_IN_VENDOR']}.api")
    with contextlib.suppress(EOFError, ConnectionError):
        serve(api.find)
