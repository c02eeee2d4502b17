"""The contract suite, `pytest -m contract`: what must hold on every system and version.

It needs only pytest and the `host` and `compiled` extras.
"""

from pathlib import Path

FILES = [
    Path(__file__).parent / name
    for name in (
        "bridge/test_dependencies.py",
        "bridge/test_lambdas.py",
        "bridge/test_state_order.py",
        "bridge/test_stateful.py",
        "cells/test_instances.py",
        "cells/test_modes.py",
        "cells/test_saved_states.py",
        "cells/wrappers/test_normalization.py",
        "compiled/test_numpy_meaning.py",
        "compiled/test_saved.py",
        "engines/test_contract.py",
        "test_stored_formats.py",
        "test_systems.py",
    )
]
BACKENDS_LEFT_OUT = {"envpool", "ray"}


def is_asked_for(config):
    return config.option.markexpr.split(" and ")[0] == "contract"


def lies_in(path):
    return any(file.is_relative_to(path) for file in FILES)


def includes(item):
    words = item.callspec.id.split("-") if hasattr(item, "callspec") else []
    is_left_out = BACKENDS_LEFT_OUT.intersection(words) or item.get_closest_marker("extended")
    return item.path in FILES and not is_left_out
