"""Gymnasium's eleven v5 MuJoCo tasks, as compiled environments.

They are built like the other [built-in environments](built-in.md), and also take the arguments of
`CompiledMujoco` and Gymnasium's `xml_file`. A config's fields are Gymnasium's arguments.
Observations are vectors of float32, or of float64 with `narrow=False`, and actions are vectors of
float32. `make(info=...)` reports a field of the state.
"""
