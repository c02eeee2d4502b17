"""Gymnasium spaces as flat typed arrays: fields, layouts, sampling, agents and info keys."""
