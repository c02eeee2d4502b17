"""The device's memory. It lies in the server, at addresses that the host cannot read."""

import math
import mmap

import numpy as np

from tests.devices.stand_ins import host

CAPACITY = 8 << 30  # What the device says it has.
_START = 0x1000_0000_0000  # Linux maps nothing here unasked.
_SPAN = 4 * CAPACITY  # No address is used twice. Pages that are never touched cost nothing.
_MAP_NORESERVE = 0x4000
_POISONED = 8 << 20

_bytes = np.frombuffer(mmap.mmap(-1, _SPAN, mmap.MAP_PRIVATE | _MAP_NORESERVE), np.uint8)
_used = 0


def allocate(size):
    """The address of a new block. What was never written reads as NaN, or as -1."""
    global _used
    address = _START + _used
    _used += (size // 4096 + 1) * 4096
    # MindSpore takes gigabytes at once, and deals them out from either end.
    block = array(address, np.uint8, size)
    block[:_POISONED] = block[-_POISONED:] = 0xFF
    return address


def holds(address):
    return _START <= address < _START + _used


def array(address, dtype, shape, strides=None):
    """A writable view of the device's memory. `strides` are in elements, by default C's."""
    shape = (shape,) if np.isscalar(shape) else tuple(shape)
    if not math.prod(shape):
        return np.empty(shape, dtype)
    if not holds(address):
        raise ValueError(f"{address:#x} is not an address on the device.")
    if strides is not None:
        strides = [stride * np.dtype(dtype).itemsize for stride in strides]
    return np.ndarray(shape, dtype, _bytes, address - _START, strides)


def copy(target, source, size):
    """Copy bytes. Each address may be the device's or the host's."""
    data = array(source, np.uint8, size).tobytes() if holds(source) else host.read(source, size)
    if holds(target):
        array(target, np.uint8, size)[:] = np.frombuffer(data, np.uint8)
    else:
        host.write(target, data)


def fill(target, byte, size):
    if holds(target):
        array(target, np.uint8, size)[:] = byte & 0xFF
    else:
        host.write(target, bytes([byte & 0xFF]) * size)
