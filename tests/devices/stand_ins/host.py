"""The server's link to the process that runs MindSpore, and through it to that process's memory."""

import os
import struct

import numpy as np

_CALL, _REQUEST = struct.Struct("17Q"), struct.Struct("3Q")
_RETURN, _READ, _WRITE, _ALLOCATE = range(4)
_LINK = 0  # dispatch.c makes its socket the server's standard input.


def next_call():
    """The words of dispatch.c's `struct call`. It raises EOFError once the host has ended."""
    return _CALL.unpack(_receive(_CALL.size))


def finish_call(result):
    _send(_REQUEST.pack(_RETURN, result % 2**64, 0))


def read(address, size):
    """`size` bytes of the host's memory."""
    if not size:
        return b""
    _send(_REQUEST.pack(_READ, address, size))
    return _receive(size)


def read_array(address, dtype, count):
    return np.frombuffer(read(address, count * np.dtype(dtype).itemsize), dtype)


def read_string(address):
    """A C string. It is read in aligned pieces, which cannot reach into an unmapped page."""
    text = b""
    while b"\0" not in text:
        start = address + len(text)
        text += read(start, 64 - start % 64)
    return text.partition(b"\0")[0].decode()


def write(address, data):
    _send(_REQUEST.pack(_WRITE, address, len(data)) + data)


def write_value(address, value, dtype=np.uint64):
    """Fill a result that was passed by pointer. By default it is a pointer or a size."""
    write(address, np.asarray(value, dtype).tobytes())


def allocate(size):
    """The address of new zeroed memory on the host's heap."""
    _send(_REQUEST.pack(_ALLOCATE, 0, size))
    return int.from_bytes(_receive(8), "little")


def new_string(text):
    """The address of a new C string on the host."""
    address = allocate(len(text) + 1)
    write(address, text.encode())
    return address


def _send(data):
    while data:
        data = data[os.write(_LINK, data) :]


def _receive(size):
    data = b""
    while len(data) < size:
        if not (piece := os.read(_LINK, size - len(data))):
            raise EOFError
        data += piece
    return data
