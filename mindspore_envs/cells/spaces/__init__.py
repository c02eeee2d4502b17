"""Spaces as objects that work in a graph."""
