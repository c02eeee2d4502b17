"""The arithmetic of the library's wrapper cells, in NumPy."""
