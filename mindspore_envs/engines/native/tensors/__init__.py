"""Simulators that step a whole batch as PyTorch tensors."""
