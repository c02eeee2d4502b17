"""Simulators that batch themselves."""
