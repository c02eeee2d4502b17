"""The changes that the library makes to MindSpore itself, for the whole process.

Each function here names a moment, and applies the patches that are needed from then on.
"""

import functools
import os
import warnings
from collections.abc import Callable

import mindspore as ms

from mindspore_envs.bridge.patches import (
    afterwards,
    captured_graphs,
    cell_arguments,
    compile_cache,
    convolutions,
    ctrl_c,
    effects,
    host_state,
    instances,
    lambdas,
    loading,
    notebooks,
    remedies,
)
from mindspore_envs.core import system

SWITCH = "MINDSPORE_ENVS_PATCHES"
_WITHOUT: dict[Callable[[], None], str] = {
    ctrl_c.keep_python_handler: "Ctrl-C may kill the process",
    ctrl_c.wait_for_running_graphs: "Ctrl-C may cut a graph short",
    effects.order_io_as_memory: "a graph that prints and returns a dict may give stale values",
    afterwards.do_waiting_work: "a host Rollout may have to be called once before it is compiled",
    remedies.add_to_errors: "some of MindSpore's errors lack their remedy",
    convolutions.keep_fast: "convolutions on the CPU may be slow",
    compile_cache.keep_off: "graphs may be wrong if the compile cache is on",
    cell_arguments.pass_nests_as_data: "a Cell may compile again for each dict or tuple",
    captured_graphs.refuse_host_calls: "a traced function may step an environment twice",
    lambdas.compile_as_functions: "a lambda in a compiled loop may end its function",
    loading.settle_before_first_run: "a graph may miss loaded weights, or lose its updates",
    loading.load_by_copying: "a graph may miss the weights that you load",
    host_state.return_before_graphs: "a checkpoint may lack a graph's updates to statistics",
    instances.settle_worker: "a worker's tensors may be slow, or lie on an accelerator",
}


def for_environment() -> None:
    """Apply what a program needs once it builds an environment, even if it compiles nothing."""
    if system.is_worker:
        _apply(instances.settle_worker)
    _apply(convolutions.keep_fast, cell_arguments.pass_nests_as_data, remedies.add_to_errors)
    before_compiling()
    for_large_object()


def for_instances() -> None:
    """Apply what a batch of users' own cells needs."""
    _require(instances.check_raw_operators)
    _require(instances.run_graphs_unqueued)


def for_large_object() -> None:
    """In a notebook, free whatever the running cell replaces, once it ends."""
    if _are_wanted():
        notebooks.tidy_after_this_cell()


def for_host_function() -> None:
    """Apply what would come too late once we hear of a graph. On the CPU, that is seldom any."""
    if compile_cache.is_on():
        _apply(compile_cache.keep_off)
    if ms.get_context("device_target") != "CPU":
        for_weights()


def before_compiling() -> None:
    """Apply what must be in place before a graph of ours starts to compile."""
    _apply(compile_cache.keep_off, ctrl_c.keep_python_handler, ctrl_c.wait_for_running_graphs)
    _apply(effects.order_io_as_memory, lambdas.compile_as_functions)
    _apply(captured_graphs.refuse_host_calls)
    for_weights()


def for_weights() -> None:
    """Apply what lets graphs see the weights that are loaded later."""
    _apply(loading.load_by_copying, loading.settle_before_first_run)


def for_host_state_on_a_device() -> None:
    """Apply what keeps the Parameters of host functions where graphs look for them."""
    _apply(host_state.return_before_graphs)


def for_host_inference() -> None:
    """Apply what lets a policy be exported for arguments that only the compiler has seen."""
    _apply(afterwards.do_waiting_work)


def for_host_operator() -> None:
    """Apply what a graph that calls Python needs. That graph is being compiled."""
    compile_cache.refuse_if_on()
    _apply(remedies.add_to_errors)
    before_compiling()
    for_large_object()


def _are_wanted() -> bool:
    return os.environ.get(SWITCH) != "0"


def _apply(*patches: Callable[[], None]) -> None:
    if _are_wanted():
        for patch in patches:
            _apply_once(patch)


@functools.cache
def _require(patch: Callable[[], None]) -> None:
    if not _are_wanted():
        raise ValueError(
            f"A batch of Environment cells needs changes to MindSpore, which {SWITCH}=0 forbids. "
            "Unset that variable, or write the environment as a gymnasium.Env."
        )
    patch()


@functools.cache
def _apply_once(patch: Callable[[], None]) -> None:
    try:
        patch()
    except Exception as error:  # Each relies on internals, which another build may lack.
        warnings.warn(
            f"mindspore_envs could not patch this build of MindSpore, so {_WITHOUT[patch]}. The "
            f"cause is {error!r}. Install a supported release of MindSpore, or set {SWITCH}=0 to "
            "run without any patches.",
            RuntimeWarning,
            stacklevel=2,
        )
