"""Other simulators' APIs, presented as a `gymnasium.Env`."""

import functools
from typing import Any

import gymnasium

from mindspore_envs.adapters import dm_env, old_gym, pettingzoo
from mindspore_envs.adapters.chain import defines, layers_of
from mindspore_envs.adapters.refusals import no_adapter, refuse_non_instance
from mindspore_envs.adapters.starcraft import pysc2, smac, smaclite

# Each has `fits(source)`, `adapt(source)`, and `MARK`: an attribute that its API must define.
_ADAPTERS = (pettingzoo, smac, pysc2, dm_env, old_gym)


@functools.singledispatch
def as_gymnasium(source: Any) -> gymnasium.Env[Any, Any]:
    """Return one instance behind Gymnasium's API. `Environment` registers its own adapter."""
    if isinstance(source, gymnasium.Env) and _keeps_gymnasiums_api(source):
        # SMAClite's agents, masks and state lie outside Gymnasium's API.
        return smaclite.adapt(source) if smaclite.fits(source) else source
    refuse_non_instance(source)
    can_play = all(callable(getattr(source, name, None)) for name in ("reset", "step"))
    fitting = [adapter for adapter in _ADAPTERS if can_play and adapter.fits(source)]
    if not fitting:
        raise no_adapter(source)
    layers = layers_of(source)

    def depth(adapter: Any) -> int:
        marked = (at for at, layer in enumerate(layers) if defines(layer, adapter.MARK))
        return next(marked, len(layers))

    # A wrapper that changes the API often forwards the old one's attributes too.
    return min(fitting, key=depth).adapt(source)


def _keeps_gymnasiums_api(env: gymnasium.Env[Any, Any]) -> bool:
    """Whether a `gymnasium.Env` really has that API. Ported code often changes only the import."""
    if old_gym.fits(env):
        return old_gym.takes_seed_and_options(env)
    return not pettingzoo.fits(env)
