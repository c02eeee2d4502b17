"""The loop of a rollout as machine code, for compiled environments. It needs numba."""
