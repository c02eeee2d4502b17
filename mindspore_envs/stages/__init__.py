"""What the normalising cells do to a batch, in NumPy: graph operators would cost far more."""
