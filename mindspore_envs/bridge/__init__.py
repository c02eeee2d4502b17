"""Crossing between MindSpore and NumPy, with every workaround that this needs."""
