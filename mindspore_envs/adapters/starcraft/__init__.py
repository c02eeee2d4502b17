"""The APIs of StarCraft II: SMAC, SMAClite and PySC2."""
