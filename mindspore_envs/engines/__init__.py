"""What steps the instances. NumPy only: nothing here imports MindSpore."""
