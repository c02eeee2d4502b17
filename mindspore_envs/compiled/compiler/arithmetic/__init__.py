"""One meaning for each operator, in a kernel and with `jit=False`."""
