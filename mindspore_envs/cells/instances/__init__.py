"""A user's own `Environment` cell as one instance of a batch."""
