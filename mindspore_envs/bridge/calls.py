"""A `Host` as graph operators."""

import mindspore as ms

from mindspore_envs.batch.host import Host
from mindspore_envs.bridge.function import HostFunction


@ms.jit_class
class HostCalls:
    def __init__(self, host: Host) -> None:
        preview = host.preview
        self.reset = HostFunction(host.reset, preview.reset)
        self.reset_where = HostFunction(host.reset_where, preview.reset_where)
        self.step = HostFunction(host.step, preview.step)
        self.step_with_info = HostFunction(host.step_with_info, preview.step_with_info)
        self.send = HostFunction(host.send, preview.send)
        self.recv = HostFunction(host.recv, preview.recv)

    def forget(self) -> None:
        """Let go of the last results, which are views of the engine's memory."""
        for function in vars(self).values():
            function.forget()
