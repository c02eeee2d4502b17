"""Turning a `CompiledEnv` into one kernel over a batch, with numba."""
