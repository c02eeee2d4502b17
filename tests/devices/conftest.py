import platform

import pytest


@pytest.fixture(scope="session", autouse=True)
def _on_a_system_with_stand_ins():
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("The stand-in devices need Linux on x86-64.")
