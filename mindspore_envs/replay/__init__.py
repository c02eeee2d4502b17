"""A replay buffer in NumPy: its storage, its priorities, and the checks on what it is given."""
