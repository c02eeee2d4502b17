"""Telling a user why an object cannot be one instance of a batch."""

from typing import Any

import gymnasium

from mindspore_envs.adapters.batches import tensor_api
from mindspore_envs.spaces.layout import parts_of

_APIS = (
    "Gymnasium and Gym (observation_space, action_space), PettingZoo's two APIs "
    "(possible_agents, observation_space(agent), action_space(agent)), SMAC (get_env_info, "
    "get_obs, get_state, get_avail_actions), SMAClite, PySC2, and dm_env (observation_spec and "
    "action_spec that give array specs), each with reset and step"
)


def no_adapter(source: Any) -> TypeError:
    if type(source).__module__.partition(".")[0] in ("open_spiel", "pyspiel"):
        return TypeError(
            "OpenSpiel's own classes have none of the APIs that we take. Go through Shimmy: "
            'make(lambda: shimmy.OpenSpielCompatibilityV0(game_name="tic_tac_toe")).'
        )
    return TypeError(
        f"A factory must return an environment, and {source!r:.80} has none of the APIs that we "
        f"take: {_APIS}. Put it behind a gymnasium.Env of your own, or an Environment that calls "
        "it through a HostOperator."
    )


def refuse_cell(source: Any) -> None:
    # By name, because a worker must not import MindSpore.
    if any(base.__module__ == "mindspore.nn.cell" for base in type(source).__mro__):
        raise TypeError(
            f"A {type(source).__name__} is a cell already, and make does not join cells. Give it "
            "what the cells were built from: make(id, num_envs), or make([id, other_id]) with an "
            "id or a factory for each instance."
        )


def refuse_non_instance(source: Any) -> None:
    refuse_cell(source)
    is_known = isinstance(source, gymnasium.vector.VectorEnv) or hasattr(source, "all_env_ids")
    # An Env may have a setting called num_envs. Isaac Lab's batch of teams has a device as well.
    is_foreign = hasattr(source, "num_envs") and (
        hasattr(source, "device") or not isinstance(source, gymnasium.Env)
    )
    if is_known or tensor_api(source):
        raise _not_an_instance(source)
    if is_foreign:
        raise _foreign_batch(source)


def refuse_disguised_batch(env: gymnasium.Env[Any, Any]) -> None:
    """Raise if a `gymnasium.Env` is really a batch, as Isaac Lab's are.

    One that a wrapper has made into a single instance is let through.
    """
    base: Any = env.unwrapped
    is_marked = getattr(base, "is_vector_env", False)
    if not (is_marked or hasattr(base, "num_envs")):
        return
    for name in ("observation_space", "action_space"):
        whole, single = (_shapes(getattr(base, key, None)) for key in (name, f"single_{name}"))
        is_batched = is_marked if single is None else whole != single
        if is_batched and _shapes(getattr(env, name, None)) == whole:
            raise (_not_an_instance if tensor_api(base) else _foreign_batch)(base)


def _shapes(space: Any) -> Any:
    parts = parts_of(space)
    if parts is None:
        return getattr(space, "shape", None)
    named = parts.items() if isinstance(parts, dict) else enumerate(parts)
    return {key: _shapes(part) for key, part in named}


def _not_an_instance(source: Any) -> TypeError:
    return TypeError(
        f"A {type(source).__name__} is a batch, so it cannot be one instance of another. Pass "
        "it to make as it is, not in a factory or a list, and not by an id."
    )


def _foreign_batch(source: Any) -> TypeError:
    return TypeError(
        f"A {type(source).__name__} is a batch of its own, and the only batches that we take are "
        "a gymnasium.vector.VectorEnv, an EnvPool pool, and PyTorch tensors behind the API of "
        "Isaac Lab, IsaacGymEnvs, rsl_rl or ManiSkillVectorEnv. Put it behind a VectorEnv and pass "
        f"that to make. For one instance we take {_APIS}."
    )
