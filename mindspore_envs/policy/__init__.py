"""Policies in NumPy: drawing actions, the exported network, and recording a trajectory."""
