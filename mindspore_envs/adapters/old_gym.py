"""Gym, from before it became Gymnasium, and classes that only look like it."""

from collections.abc import Mapping
from typing import Any

from gymnasium.utils.step_api_compatibility import convert_to_terminated_truncated_step_api

from mindspore_envs.adapters.base import Adapter, Start, Step
from mindspore_envs.adapters.gym_spaces import converted
from mindspore_envs.adapters.resets import Resetter, keywords_of, seed_method, takes
from mindspore_envs.spaces.field import GymSpace
from mindspore_envs.spaces.layout import parts_of

MARK = "action_space"


def fits(source: Any) -> bool:
    declared = (getattr(source, name, None) for name in ("observation_space", MARK))
    return all(space is not None and not callable(space) for space in declared)


def takes_seed_and_options(source: Any) -> bool:
    keywords = keywords_of(source.reset)
    return takes(keywords, "seed") and takes(keywords, "options")


class OldGym(Adapter):
    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self.observation_space = converted(source.observation_space)
        self.action_space = converted(source.action_space)
        if getattr(source, "reward_space", None) is not None:
            self.reward_space = source.reward_space
        metadata = getattr(source, "metadata", None)
        if isinstance(metadata, Mapping) and "rgb_array" in (metadata.get("render.modes") or ()):
            self.render_mode = self.render_mode or "rgb_array"
        self._reset = Resetter(source)
        self._names_seed = "seed" in keywords_of(getattr(source, "unwrapped", source).reset)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        super().reset(seed=seed)
        start = self._start_with(seed, options) if options else self._start(seed)
        return (start[0], start[1] or {}) if self._has_info(start) else (start, {})

    def _start(self, seed: int | None, /, **arguments: Any) -> Any:
        method = None if self._names_seed else seed_method(self.source)
        if seed is not None and method:
            method(seed)
            if not self._reset.reaches("seed"):
                seed = None
        return self._reset.seeded(arguments.pop("seed", seed), **arguments)

    def _start_with(self, seed: int | None, options: dict[str, Any]) -> Any:
        """Reset with options. Before Gym had `options`, a simulator took them as keywords."""
        own = self._reset.own_keywords
        if own >= options.keys() and "options" not in own:
            return self._start(seed, **options)
        if self._reset.names("options"):
            return self._start(seed, options=options)
        start = self._start(seed, **options)
        # A pair is the form of the last Gym, whose `**kwargs` would have ignored these keywords.
        if self._reset.reaches("options") and "options" not in options and self._has_info(start):
            nested = {"options": options}
            raise TypeError(
                f"{type(self.source).__name__}.reset takes only **kwargs, so it is not known how "
                f"it reads options. Name its parameters, or pass `options={nested}`."
            )
        return start

    def _has_info(self, start: Any) -> bool:
        is_pair = isinstance(start, (tuple, list)) and len(start) == 2
        return (
            is_pair
            and isinstance(start[1], (Mapping, type(None)))
            and not _has_form_of(self.observation_space, start)
        )

    def step(self, action: Any) -> Step:
        result = self.source.step(action)
        if len(result) == 4:
            result = (*result[:3], dict(result[3] or {}))
        five: Any = convert_to_terminated_truncated_step_api(result)
        return five


def _has_form_of(space: GymSpace, value: Any) -> bool:
    """Whether a value has the structure of this space.

    That tells an `(observation, info)` from an observation that is itself such a pair.
    """
    parts, is_sequence = parts_of(space), isinstance(value, (tuple, list))
    if isinstance(parts, dict):
        return isinstance(value, Mapping) and value.keys() == parts.keys()
    if parts is not None:
        return is_sequence and len(value) == len(parts) and all(map(_has_form_of, parts, value))
    items = value if is_sequence else [value]
    return not any(isinstance(item, (Mapping, type(None))) for item in items)


adapt = OldGym
