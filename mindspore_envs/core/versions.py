"""Which releases of MindSpore and NumPy are supported.

pyproject.toml does not bound MindSpore, because pip would replace one that is tied to a driver.
"""

import re
import warnings

OLDEST = (2, 7, 1)  # The first with `mindspore.onnx`.
NEWEST = (2, 10)


def check_mindspore(version: str) -> None:
    """Refuse a MindSpore that is too old, and warn of one that is newer than those tested.

    A build for development, or with a local suffix, counts as the release that it names.
    """
    release = tuple(int(number) for number in re.findall(r"\d+", version)[:3])
    oldest, newest = (".".join(map(str, each)) for each in (OLDEST, NEWEST))
    supported = f"mindspore_envs supports MindSpore {oldest} to {newest}, and this is {version}."
    remedy = f'Run pip install "mindspore=={newest}.*", or choose one that your driver supports.'
    if release < OLDEST:
        raise ImportError(f"{supported} {remedy}")
    if release[:2] > NEWEST:
        warnings.warn(f"{supported} It has not been tested. {remedy}", stacklevel=2)


def check_numpy(version: str) -> None:
    """Refuse NumPy 2, which pip lets a package that is installed later bring despite our bound."""
    if int(version.partition(".")[0]) >= 2:
        raise ImportError(
            f"MindSpore's operators fail under NumPy 2, and this is NumPy {version}. A package "
            'that you installed later may have upgraded it. Run pip install "numpy<2".'
        )
