"""The machine code of the built-in environments, and the memory that it works on."""

import re

import pytest

from tests.support import script

ENV_IDS = ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]


@pytest.mark.slow
@pytest.mark.extended
def test_kernels_are_vectorised_and_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("MINDSPORE_ENVS_CACHE", str(tmp_path / "cache"))
    text = """
        from mindspore_envs.batch.options import Options
        from mindspore_envs.compiled.compiler.row_types import BATCH_TYPES
        from mindspore_envs.engines.registry import open_driver

        for env_id in {ids}:
            kernel = open_driver(env_id, Options(8, "compiled")).engine._run.function
            hits = int(not BATCH_TYPES)
            print("KERNEL", hits, "" if hits else kernel.inspect_llvm(kernel.signatures[0]))
        """.format(ids=ENV_IDS)  # noqa: UP032
    compiled = script(text, tmp_path).stdout.split("KERNEL")[1:]
    assert len(compiled) == len(ENV_IDS)
    for code in compiled:
        # Only the sine and cosine use fused multiply-adds.
        assert re.search(r"call <\d+ x double> @llvm\.fma", code)
        assert not re.search(r"@(llvm\.)?(sin|cos)\b", code)
    assert script(text, tmp_path).stdout.split() == ["KERNEL", "1"] * len(ENV_IDS)


@pytest.mark.slow
def test_an_instance_takes_under_200_bytes(tmp_path):
    text = """
        import numpy as np, psutil
        from mindspore_envs.batch.options import Options
        from mindspore_envs.engines.registry import open_driver

        def resident_with(size):
            driver = open_driver("CartPole-v1", Options(size, "compiled"))
            driver.reset()
            driver.step(np.ones(size, np.int8))
            return driver, psutil.Process().memory_info().rss

        print(-resident_with(10)[1] + resident_with(10**6)[1])
        """
    assert 50e6 < int(script(text, tmp_path).stdout) < 200e6
