"""Errors, argument checks, nests and seeds."""
