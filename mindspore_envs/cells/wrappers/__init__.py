"""The cells that wrap a whole environment."""
