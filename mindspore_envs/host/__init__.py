"""NumPy work beside a batch, which graph operators would do far more slowly."""
