"""What to do about the usual slips in a compiled environment's code, with or without `jit`."""

import re

# A pattern in numba's or Python's message, and the remedy. The first that matches is used.
_REMEDIES = {
    r"Cannot modify readonly|is read-only$": (
        "Attributes and globals are constants. Change a copy, or a field of the state. To change a "
        "value of a MuJoCo model, name it in per_instance."
    ),
    r"physics has no field|'Physics' has no attribute|attribute 'mj_\w+'|^mj_\w+\(\)": (
        "A task reaches MuJoCo through physics, which has MjData's float arrays, such as "
        "physics.qpos, and step, forward, reset, ray, jac_site and contact_force. "
        "physics.site(name) is a named view, and self.model.site(name).id is an id."
    ),
    r"has no field": (
        "Declare a value that changes as a field of the EnvState, and a setting as one of the "
        "EnvConfig."
    ),
    r"must all have the same dtype|arrays with different types": (
        "Give the arrays one dtype. An action is usually float32, so write "
        "action.astype(np.float64)."
    ),
    r"array\.flat": "Index or slice the array itself, or array.ravel(), in place of array.flat.",
}


def remedy_for(message: str) -> str:
    """Return the remedy for an error's message, or `""` if none is known."""
    return next((text for sign, text in _REMEDIES.items() if re.search(sign, message)), "")
