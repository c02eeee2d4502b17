"""The columns of a compiled batch, named as the episode logic and its views expect."""

from typing import Any

import numpy as np

from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table
from mindspore_envs.compiled.compiler import views
from mindspore_envs.compiled.compiler.rows import Group, group_of
from mindspore_envs.compiled.game import Declaration
from mindspore_envs.core.nests import Nest, map_leaves
from mindspore_envs.spaces.agents import OWN, STATE


def batch_of(spec: Spec, table: Table, declared: Declaration, more: dict[str, Any]) -> Group:
    """Return the kernel's `batch`: the table's columns and those in `more`, as one `Group`.

    `more` has the engine's own columns, as nests or as groups.
    """
    team, restarts = declared.team, "referee" in more
    fields = [key for key in spec.declared if key != "restarted"]
    columns = {key: column for key, column in table.info.items() if key not in fields}
    columns |= {
        "observation": table.results.observation,
        "action": spec.action.join(table.action),
        "reward": table.reward,
        "done": table.done,
        "declared": {key: table.info[key] for key in fields if key not in team.info},
    }
    view: type = views.Plain
    if team.agents or declared.hooks:
        shown, final = dict(columns.pop("observation")), dict(columns.pop("next_observation"))
        if STATE in shown:
            columns |= {"global_state": shown.pop(STATE), "final_global_state": final.pop(STATE)}
        agent_rows = {"shown": shown, "final": final} | {key: table.info[key] for key in team.info}
        if team.axis:
            agent_rows = map_leaves(
                lambda column: column.reshape(-1, *column.shape[2:]), agent_rows
            )
            columns["absent"] = map_leaves(
                lambda column: np.zeros_like(column[:1]), agent_rows["shown"][OWN]
            )
        columns["agent_rows"] = agent_rows
        view = views.game_view(
            views.Together if team.axis else views.InTurns if team.agents else views.Masked,
            declared.hooks,
            agent_count=len(team.agents),
            legal=declared.legal,
            idle=declared.idle,
        )
    members: dict[str, Any] = {key: _member(key, nest) for key, nest in (columns | more).items()}
    rules = views.Simulated if members["env"].has_other_writers else views.Raising
    bases = view, views.Restarting if restarts else rules
    return Group("batch", members, type(view.__name__, bases, {}))


def _member(name: str, nest: Nest) -> Any:
    if name == "agent_rows":
        # Errors then speak of the observation, which is what its author knows.
        parts = {key: group_of(key, part) for key, part in nest.items()}
        for key in ("shown", "final"):
            parts[key] = Group(key, {at: group_of(at, part) for at, part in nest[key].items()})
        return Group(name, parts)
    return nest if isinstance(nest, Group) else group_of(name, nest)
