"""Environments written as scalar Python for one instance, and compiled into batched kernels."""
