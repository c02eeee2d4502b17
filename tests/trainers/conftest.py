import os

import mindspore as ms
import torch

# XuanCe imports wandb even when it logs to TensorBoard. Nothing here may leave the machine.
os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false", TQDM_DISABLE="1")
# On a busy machine, small networks train many times faster without thread pools.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
ms.runtime.dispatch_threads_num(1)
ms.device_context.cpu.op_tuning.threads_num(1)
ms.runtime.launch_blocking()
