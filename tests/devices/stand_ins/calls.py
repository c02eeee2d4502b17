"""The arguments of a C call, read in the order of its declaration (System V, x86-64)."""

import inspect
import struct

from tests.devices.stand_ins import host


class Call:
    """One call of `symbol`. Each reading takes its next argument."""

    def __init__(self, symbol, integers, floats, stack):
        self.symbol = symbol
        self._integers, self._floats = list(integers), list(floats)
        self._stack, self._stacked = stack, []

    def integer(self):
        """All 64 bits of the next integer, pointer or reference."""
        return self._integers.pop(0) if self._integers else self.stacked()

    def floating(self):
        """The 8 bytes that hold the next float or double."""
        return struct.pack("Q", self._floats.pop(0) if self._floats else self.stacked())

    def stacked(self):
        """The next word on the stack, where a struct of over 16 bytes is passed too."""
        if not self._stacked:
            self._stacked = list(struct.unpack("16Q", host.read(self._stack, 128)))
            self._stack += 128
        return self._stacked.pop(0)


def _signed(bits):
    # The bits of a register above a narrow argument are undefined.
    half = 1 << bits - 1
    return lambda call: (call.integer() + half) % (2 * half) - half


# The kinds of argument. Each is a function from a Call to the value of its next argument.
pointer = size = Call.integer
int8, int32, int64 = _signed(8), _signed(32), _signed(64)


def boolean(call):
    return bool(call.integer() & 0xFF)


def float32(call):
    return struct.unpack_from("f", call.floating())[0]


def float64(call):
    return struct.unpack("d", call.floating())[0]


def string(call):
    return host.read_string(call.integer())


def kinds_of(function):
    """The kinds with which a function's parameters are annotated."""
    return [each.annotation for each in inspect.signature(function).parameters.values()]


def declared(function):
    """Make a function with annotated parameters answer a Call. It may leave out the last ones."""
    kinds = kinds_of(function)
    return lambda call: function(*[kind(call) for kind in kinds])


class Functions(dict):
    """A table from symbols to the functions that answer them."""

    def serves(self, *symbols):
        """A decorator that enters a function with annotated parameters under each symbol."""

        def enter(function):
            self.update(dict.fromkeys(symbols, declared(function)))
            return function

        return enter
