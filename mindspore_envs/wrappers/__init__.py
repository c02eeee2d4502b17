"""Gymnasium wrappers for one instance, to be passed as `make(wrappers=[...])`."""

from mindspore_envs.wrappers.atari import (
    ClipRewardEnv,
    EpisodicLifeEnv,
    FireResetEnv,
    MaxAndSkipEnv,
    NoopResetEnv,
)
from mindspore_envs.wrappers.encoding import InfoToObservation, PadObservation
from mindspore_envs.wrappers.frames import (
    FrameStack,
    ObsTransposeWrapper,
    RamWrapper,
    ScaledFloatFrame,
    WarpFrame,
)
from mindspore_envs.wrappers.video import RecordVideo

__all__ = [
    "ClipRewardEnv",
    "EpisodicLifeEnv",
    "FireResetEnv",
    "FrameStack",
    "InfoToObservation",
    "MaxAndSkipEnv",
    "NoopResetEnv",
    "ObsTransposeWrapper",
    "PadObservation",
    "RamWrapper",
    "RecordVideo",
    "ScaledFloatFrame",
    "WarpFrame",
]
