"""Python instances, stepped one after another."""
