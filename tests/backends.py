"""The backends that tests are run over, and a Ray cluster that talks to loopback only."""

import contextlib
import functools
import os
from pathlib import Path
from unittest import mock

import pytest

# One pytest worker takes all of Ray's tests, so one cluster is started.
RAY = pytest.param("ray", marks=[pytest.mark.xdist_group("ray"), pytest.mark.slow])
WORKER_BACKENDS = ["process", RAY]
PYTHON_BACKENDS = ["serial", "process"]

# An actor is slow to start, and runs the same code as a worker process. So Ray gets only the
# tests of what travels to and from a worker, and of what happens when one is lost.
also_on_ray = pytest.mark.parametrize("python_env", [*PYTHON_BACKENDS, RAY], indirect=True)
# A graph sees no difference between backends, so one of them is enough for the compiled case.
eager_and_one_compiled = pytest.mark.parametrize(
    ("python_env", "mode"),
    [
        ("serial", "eager"),
        ("serial", "jit"),
        ("process", "eager"),
        pytest.param("ray", "eager", marks=RAY.marks),
    ],
    indirect=["python_env"],
)


def on_backend(request, build):
    if request.param == "ray":
        request.getfixturevalue("ray_cluster")
    builder = functools.partial(build, backend=request.param)
    builder.backend = request.param
    return builder


@contextlib.contextmanager
def local_ray(home):
    """Two nodes of one core each."""
    # Without this file a new head node asks the cloud metadata addresses where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Or it looks up an outward route.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_TQDM_PATCH_PRINT": "0",  # Or it replaces `print` with one that no graph can hold.
        "RAY_health_check_period_ms": "500",
        "RAY_health_check_initial_delay_ms": "0",
        "PYTHONPATH": str(Path(__file__).parent.parent),
    }
    with mock.patch.dict(os.environ, variables):
        import ray
        from ray._private import ray_constants
        from ray.cluster_utils import Cluster

        assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before it was confined."
        cluster = Cluster()
        cluster.add_small_node = functools.partial(
            cluster.add_node,
            num_cpus=1,
            include_dashboard=False,
            include_log_monitor=False,  # It would poll every past actor's log until the tests end.
            object_store_memory=100 * 2**20,
        )
        try:
            # The dashboard's process starts even when it is turned off, and asks a name server.
            with mock.patch("ray._private.node.Node.start_api_server"):
                cluster.add_small_node()
            cluster.add_small_node()
            ray.init(cluster.address, log_to_driver=False)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()
