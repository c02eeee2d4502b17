"""What an instance carries from one episode into the next, and a check that nothing else does."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import operator
import types
import zlib
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from mindspore_envs.adapters.base import Adapter
from mindspore_envs.adapters.chain import layers_of
from mindspore_envs.core import plain
from mindspore_envs.core.describing import cached_by_class, described, has_open_attributes
from mindspore_envs.engines.python.checksums import (
    NotComparable,
    attributes_of,
    checksum,
    declared,
    is_all_attributes,
)
from mindspore_envs.engines.python.instances import Instance, layers_in

# The classes of these packages carry nothing but generators, numbers, and what `_CARRIED` lists.
_KNOWN_PACKAGES = frozenset(
    {"gymnasium", "ale_py", "minigrid", "pettingzoo", "mpe2", "rlcard", "shimmy", "dm_control"}
    | {"smaclite", "mindspore_envs"}
)
_CARRIED = {
    "RunningMeanStd": ("mean", "var", "count"),
    "NormalizeObservation": ("_update_running_mean",),
    "NormalizeReward": ("discounted_reward", "_update_running_mean"),
    "MaxAndSkipObservation": ("_obs_buffer",),
    "ActionBonus": ("counts",),
    "PositionBonus": ("counts",),
    "ReseedWrapper": ("seed_idx",),
    "RecordEpisodeStatistics": ("episode_count", "return_queue", "length_queue"),
    "RecordVideo": ("episode_id", "step_id"),
}
# These wrappers only record, so neither their arguments nor their state changes an episode.
_WATCHERS = ("RecordEpisodeStatistics", "RecordVideo")
_NEVER_SAVED = frozenset(
    {"render_mode", "spec", "_cached_spec", "metadata", "_np_random_seed", "_saved_kwargs"}
    | {"_ezpickle_args", "_ezpickle_kwargs", "saved_attributes", "unsaved_attributes"}
)
# The parts of a MuJoCo model that a state of format 2 has a checksum of.
_MODEL_VALUES = operator.attrgetter(
    *("body_mass", "body_inertia", "body_pos", "geom_friction", "geom_size", "geom_pos"),
    *("site_pos", "dof_damping", "dof_armature", "actuator_gear", "opt.gravity"),
)
_CONTAINERS = (dict, set, list, deque)
_DEEPEST = 4
_NUMBER, _FLAG, _GENERATOR, _OBJECT = range(1, 5)


@dataclasses.dataclass
class Carried:
    """The values that last from one of an instance's episodes into the next.

    Each is keyed by the path of its attribute, which begins with the class name of a layer.
    """

    values: dict[str, Any] = dataclasses.field(default_factory=dict)
    # A generator's state, with every path that leads to it.
    generators: list[tuple[list[str], Any]] = dataclasses.field(default_factory=list)
    emulators: dict[str, bytes] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class _Class:
    """What is known of a class, from the packages in `_KNOWN_PACKAGES`.

    `names` are those of its bases from such packages, and `listed` are the attributes that
    `_CARRIED` lists for them.
    """

    is_known: bool
    names: frozenset[str]
    listed: tuple[str, ...]


@cached_by_class
def _class_facts(kind: type) -> _Class:
    known = [x for x in kind.__mro__ if x.__module__.partition(".")[0] in _KNOWN_PACKAGES]
    names = frozenset(base.__name__ for base in known)
    listed = tuple(name for base in known for name in _CARRIED.get(base.__name__, ()))
    return _Class(kind in known or issubclass(kind, gymnasium.Space), names, listed)


@cached_by_class
def _sort_of(kind: type) -> int:
    """Return `_NUMBER`, `_FLAG`, `_GENERATOR` or `_OBJECT` for a type, or else 0."""
    if issubclass(kind, (bool, np.bool_)):
        return _FLAG
    if kind in (int, float) or issubclass(kind, (np.integer, np.floating)):
        return _NUMBER
    if issubclass(kind, plain.GENERATORS):
        return _GENERATOR
    return _OBJECT * (has_open_attributes(kind) and not issubclass(kind, _CONTAINERS))


def _owner(holder: Any, dotted: str) -> tuple[Any, str]:
    """Follow a dotted name, and return the object that holds its last part, and that part."""
    *way, name = dotted.split(".")
    return functools.reduce(lambda each, part: getattr(each, part, None), way, holder), name


class Attributes:
    """Saves, restores and compares the attributes of one instance and its wrappers.

    It must be created just after the instance is built. It records the numbers among the attributes
    then, so that a save can tell which have changed.
    """

    def __init__(self, env: Instance) -> None:
        layers = layers_in(env)
        if isinstance(layers[-1], Adapter):
            layers += layers_of(layers[-1].source)
        self._layers: dict[str, Any] = {}
        # A simulator may replace what is inside it, so that is looked up again each time.
        self._links: list[tuple[str, str, str]] = []
        for layer in filter(lambda layer: hasattr(layer, "__dict__"), layers):
            title = type(layer).__name__
            title += f"#{len(self._layers)}" * (title in self._layers)
            for outer in [*self._layers][-1:] if isinstance(env.unwrapped, Adapter) else ():
                names = [name for name, x in vars(self._layers[outer]).items() if x is layer]
                self._links += [(title, outer, name) for name in names[:1]]
            self._layers[title] = layer
        self._first_numbers = self._survey()[1]
        self.arguments = self._arguments()
        for path, value in _declared_values(self._survey()[0]).items():
            try:
                plain.to_text(_as_built_in(value))
            except TypeError as error:
                raise TypeError(f"{path} is in saved_attributes. {error}") from None

    def _survey(self) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        """Return the objects, the numbers and the generators that attributes lead to, by path."""
        for title, outer, name in self._links:
            if hasattr(inner := vars(self._layers[outer]).get(name), "__dict__"):
                self._layers[title] = inner
        holders, numbers, generators = dict(self._layers), {}, {}
        *_, simulator = self._layers.values()
        queue, seen = list(holders.items()), set(map(id, holders.values()))
        unsaved: set[str] = set()
        for path, holder in queue:
            for name in declared(holder, "unsaved_attributes"):
                unsaved.add(f"{path}.{name}")
            is_open = not _class_facts(type(holder)).is_known
            # A known simulator's flags tell of windows and checks, which a new one has not made.
            has_numbers = is_open or holder is simulator
            for name, value in vars(holder).items():
                sort = _sort_of(type(value))
                if not sort or name in _NEVER_SAVED or (unsaved and f"{path}.{name}" in unsaved):
                    continue
                if sort == _GENERATOR:
                    generators[f"{path}.{name}"] = value
                elif sort != _OBJECT:
                    if is_open or (has_numbers and sort == _NUMBER):
                        numbers[f"{path}.{name}"] = value
                elif id(value) not in seen and path.count(".") < _DEEPEST:
                    seen.add(id(value))
                    holders[f"{path}.{name}"] = value
                    queue.append((f"{path}.{name}", value))
        return holders, numbers, generators

    def _arguments(self) -> dict[str, str]:
        """Return each layer's constructor arguments as text, where it keeps them by their names."""
        facts, ids = (
            {"stack of wrappers": ", ".join(self._layers)},
            [*map(id, self._layers.values())],
        )
        for title, layer in self._layers.items():
            if _class_facts(type(layer)).names.intersection(_WATCHERS):
                continue
            own = vars(layer)
            given = {
                name: own[key]
                for name in _parameters_of(type(layer))
                for key in (f"_{name}", name)
                if key in own and _sort_of(type(own[key])) != _OBJECT
            }
            given |= own.get("_saved_kwargs") or {}
            given |= own.get("_ezpickle_kwargs") or {}
            given |= getattr(own.get("spec"), "kwargs", None) or {}
            unsaved = {*_NEVER_SAVED, *declared(layer, "unsaved_attributes")}
            facts |= {
                f"{title}.{name}": described(value, ids)
                for name, value in given.items()
                if not unsaved & {name, f"_{name}"}
            }
        return facts

    def take(self, settings: Mapping[str, Any]) -> Carried:
        """Return a copy of all that the instance carries into its next episode.

        `settings` are what `set_attr` has set. They are set again before the copy is restored.
        """
        holders, numbers, generators = self._survey()
        # A number that is as it was built belongs to the set-up, which is checked and not restored.
        first = self._first_numbers
        taken = Carried({path: x for path, x in numbers.items() if first.get(path) != x})
        taken.values |= _listed_values(holders, copy.copy) | self._changed_since(settings)
        for path, value in _declared_values(holders).items():
            if isinstance(value, plain.GENERATORS):
                generators[path] = value
            else:
                taken.values[path] = copy.deepcopy(_as_built_in(value))
        by_id: dict[int, tuple[list[str], Any]] = {}
        for path, generator in generators.items():
            if id(generator) not in by_id:
                by_id[id(generator)] = [], plain.generator_state(generator)
            by_id[id(generator)][0].append(path)
        taken.generators, taken.emulators = list(by_id.values()), _emulator_states(holders)
        return taken

    def _changed_since(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the attributes that no longer have the value that `set_attr` gave them."""
        changed = {}
        for name, given in settings.items():
            for title, layer in self._layers.items():
                if not _is_equal(value := vars(layer).get(name, given), given):
                    with contextlib.suppress(TypeError):  # It is then compared, like any other.
                        changed[f"{title}.{name}"] = plain.from_text(plain.to_text(value))
        return changed

    def changeable(self) -> dict[int, Any]:
        """Return the objects that `restore` or an episode may change in place, by their ids."""
        holders, _, generators = self._survey()
        held = [value for holder in holders.values() for value in vars(holder).values()]
        held += _declared_values(holders).values()
        containers = [each for each in held if isinstance(each, (*_CONTAINERS, np.ndarray))]
        return {id(each): each for each in [*holders.values(), *generators.values(), *containers]}

    def restore(self, carried: Carried) -> None:
        """Put back the values that `take` returned."""
        holders, numbers, _ = self._survey()
        unsaved = _unsaved_in(holders)

        def owner_of(path: str) -> tuple[Any, str]:
            """Return the object that holds the attribute at `path`, and the attribute's name.

            The object is `None` if only an earlier episode had it, or the path is now unsaved.
            """
            title, _, rest = path.partition(".")
            owner, name = _owner(self._layers.get(title), rest)
            if not hasattr(owner, "__dict__") or f"{path}.".startswith(unsaved):
                return None, name
            return owner, name

        # A number that is not carried was as it was built, whatever `set_attr` has set since.
        first = self._first_numbers
        built = {path: first[path] for path, x in numbers.items() if first.get(path, x) != x}
        for path, value in (built | carried.values).items():
            owner, name = owner_of(path)
            if owner is not None:
                _put(owner, name, copy.deepcopy(value))
        used: set[int] = set()
        for paths, state in carried.generators:
            owners = [pair for pair in map(owner_of, paths) if pair[0] is not None]
            generator = plain.generator_from(state)
            present = getattr(*owners[0], None) if owners else None
            # In place where possible, since a list may hold the same generator.
            if id(present) not in used and plain.copy_generator(generator, present):
                generator = present
            used.add(id(generator))
            for owner, name in owners:
                object.__setattr__(owner, name, generator)
        for path, state in carried.emulators.items():
            emulator = holders[path]
            emulator.restore_state(type(emulator.clone_state())(state))

    def _compared(self) -> tuple[dict[str, Any], dict[int, str]]:
        """Return the values that get a checksum, by path, and labels for `checksum`.

        The values are all that is carried, and every attribute of an object of an unknown class.

        An object gets a label if each of its attributes has a checksum of its own.
        """
        holders, numbers, generators = self._survey()
        values = numbers | generators | _listed_values(holders, lambda value: value)
        unsaved, labels, whole = _unsaved_in(holders), {}, tuple[str, ...]()
        models: dict[int, str] = {}
        for path, holder in holders.items():
            is_open = not _class_facts(type(holder)).is_known
            has_more = is_open and path not in self._layers and not is_all_attributes(type(holder))
            if has_more or path.startswith(whole):
                values[path], whole = holder, (*whole, f"{path}.")
                continue
            labels[id(holder)] = f"{type(holder).__name__} at {path}"
            for name, value in attributes_of(holder).items():
                if type(value).__name__ == "MjModel":  # A renderer that has been used has it too.
                    values[models.setdefault(id(value), f"{path}.{name}")] = value
                elif name not in _NEVER_SAVED and (is_open or _is_given_code(holder, value)):
                    values[f"{path}.{name}"] = value
        values = {
            path: value
            for path, value in values.items()
            if value is not None and not f"{path}.".startswith(unsaved)
            if not path.startswith(whole)
        }
        return values | _declared_values(holders) | _emulator_states(holders), labels

    def checksums(self) -> dict[str, int | str]:
        """Return a checksum for each compared attribute, by path.

        One that cannot be compared has instead the name of the class that prevents it.
        """
        values, labels = self._compared()
        sums: dict[str, int | str] = {}
        for path, value in values.items():
            try:
                sums[path] = checksum(value, labels)
            except NotComparable as error:
                sums[path] = str(error)
        return sums

    def checksums_of_format_2(self) -> dict[str, int | str]:
        """Return the checksums as format 2 has them, of only plain data and objects' attributes."""
        holders, numbers, generators = self._survey()
        values = numbers | generators | _listed_values(holders, lambda value: value)
        ids = set(map(id, holders.values()))
        for path, holder in holders.items():
            unsaved = {*_NEVER_SAVED, *declared(holder, "unsaved_attributes")}
            is_open = not _class_facts(type(holder)).is_known
            for name, value in vars(holder).items():
                if name in unsaved or id(value) in ids:
                    continue
                if type(value).__name__ == "MjModel":
                    values[f"{path}.{name}"] = _MODEL_VALUES(value)
                elif is_open and _is_data(value):
                    values[f"{path}.{name}"] = value
        values |= _declared_values(holders)
        texts = {path: described(value, ids, True).encode() for path, value in values.items()}
        return {path: zlib.crc32(x) for path, x in (texts | _emulator_states(holders)).items()}

    def differences(
        self, saved: Mapping[str, int | str], now: Mapping[str, int | str]
    ) -> list[str]:
        """Return the paths whose checksums differ from the saved ones, or cannot be compared."""
        unsaved = _unsaved_in(self._survey()[0])
        return [
            path
            for path, value in {**now, **saved}.items()
            if isinstance(value, str) or now.get(path) != saved.get(path)
            if not f"{path}.".startswith(unsaved)
        ]

    def declaration_for(self, paths: list[str]) -> tuple[type, tuple[str, ...]]:
        """Return the class of the first path's layer, and the names to declare in that class."""
        title = paths[0].partition(".")[0]
        names = [path.partition(".")[2] for path in paths if path.startswith(f"{title}.")]
        # Declaring an object covers its attributes.
        outer = tuple(f"{name}." for name in names)
        return type(self._layers.get(title)), tuple(x for x in names if not x.startswith(outer))

    def holder_and_value(self, path: str) -> tuple[Any, Any]:
        """Return the object that holds an attribute, and its value. Either is `None` if absent."""
        title, _, rest = path.partition(".")
        owner, name = _owner(self._layers.get(title), rest)
        return owner, getattr(owner, name, None)

    def beyond_np_random(self) -> dict[str, Any]:
        """Return what the instance carries and a state of format 1 lacks, by path.

        A generator's value is the generator itself, and any other value is `None`.
        """
        holders, _, generators = self._survey()
        holders = {
            path: holder
            for path, holder in holders.items()
            if not _class_facts(type(holder)).names.intersection(_WATCHERS)
        }
        own = [
            vars(x).get(key) for x in self._layers.values() for key in ("_np_random", "np_random")
        ]
        saved = {id(each) for each in own if isinstance(each, np.random.Generator)}
        lacking = {
            path: generator
            for path, generator in generators.items()
            if id(generator) not in saved and not path.endswith("._np_random")
        }
        return lacking | dict.fromkeys(_listed_values(holders, id) | _emulator_states(holders))


@cached_by_class
def _parameters_of(kind: type) -> list[str]:
    functions = [vars(base).get("__init__") for base in kind.__mro__]
    signatures = [inspect.signature(each) for each in functions if inspect.isfunction(each)]
    names = {name for signature in signatures for name in signature.parameters}
    return sorted(names - {"self", "env", "source"})


def _unsaved_in(holders: dict[str, Any]) -> tuple[str, ...]:
    """Return the paths that are declared unsaved, each with a dot after it."""
    return tuple(
        f"{path}.{name}."
        for path, holder in holders.items()
        for name in declared(holder, "unsaved_attributes")
    )


def _is_given_code(holder: Any, value: Any) -> bool:
    """Return whether `value` is a user's function in a wrapper. Such code may hold any state."""
    is_code = isinstance(value, (types.FunctionType, types.MethodType, functools.partial))
    if not is_code or not isinstance(holder, gymnasium.Wrapper):
        return False
    is_watcher = _class_facts(type(holder)).names.intersection(_WATCHERS)
    return not is_watcher and str(value.__module__).partition(".")[0] not in _KNOWN_PACKAGES


def _is_equal(value: Any, other: Any) -> bool:
    if type(value) is not type(other):
        return False
    try:
        return np.array_equal(value, other) if type(value) is np.ndarray else bool(value == other)
    except ValueError:  # A list of arrays.
        return False


def can_be_saved(value: Any) -> bool:
    """Return whether `saved_attributes` may name an attribute that has this value."""
    holder = types.SimpleNamespace(value=value, saved_attributes="value")
    try:
        plain.to_text(list(map(_as_built_in, _declared_values({"": holder}).values())))
    except TypeError:
        return False
    return _sort_of(type(value)) != _OBJECT or is_all_attributes(type(value))


def _is_data(value: Any) -> bool:
    """Return whether a state of format 2 has a checksum of such a value."""
    kinds = (str, bytes, tuple, list, dict, set, frozenset, deque, np.ndarray, int, float)
    return isinstance(value, kinds) or has_open_attributes(type(value))


def _listed_values(holders: dict[str, Any], copied: Any) -> dict[str, Any]:
    return {
        f"{path}.{name}": copied(vars(holder)[name])
        for path, holder in holders.items()
        for name in _class_facts(type(holder)).listed
        if name in vars(holder)
    }


def _declared_values(holders: dict[str, Any]) -> dict[str, Any]:
    """Return the values that `saved_attributes` names, by path.

    An object is replaced by its attributes.
    """
    values, seen = {}, set()
    queue = [
        (f"{path}.{name}", getattr(*_owner(holder, name)))
        for path, holder in holders.items()
        for name in declared(holder, "saved_attributes")
        if hasattr(*_owner(holder, name))
    ]
    for path, value in queue:
        if _sort_of(type(value)) != _OBJECT:
            values[path] = value
        elif id(value) not in seen:
            seen.add(id(value))
            queue += [(f"{path}.{name}", part) for name, part in vars(value).items()]
    return values


def _emulator_states(holders: dict[str, Any]) -> dict[str, bytes]:
    return {
        path: holder.clone_state(include_rng=True).serialize()
        for path, holder in holders.items()
        if "AtariEnv" in _class_facts(type(holder)).names
    }


def _as_built_in(value: Any) -> Any:
    """Return a `defaultdict` or a `Counter` as a plain dict. `_put` restores its class."""
    return dict(value) if isinstance(value, dict) else value


def _put(owner: Any, name: str, value: Any) -> None:
    """Set an attribute.

    A container is filled in place, which keeps its class and whatever else refers to it.
    """
    present = vars(owner).get(name, getattr(type(owner), name, None))
    if any(isinstance(value, kind) and isinstance(present, kind) for kind in _CONTAINERS):
        _fill(present, value)
    else:
        object.__setattr__(owner, name, value)


def _fill(container: Any, value: Any) -> None:
    container.clear()
    (container.update if isinstance(container, (dict, set)) else container.extend)(value)


def undoer_for(objects: list[Any]) -> Callable[[], None]:
    """Copy the contents of these objects, and return a function that puts them back in place.

    The objects come from `Attributes.changeable`.
    """
    kinds = (*_CONTAINERS, np.ndarray, *plain.GENERATORS)
    targets = [each if isinstance(each, kinds) else vars(each) for each in objects]
    copies = [
        copy.deepcopy(each) if isinstance(each, plain.GENERATORS) else copy.copy(each)
        for each in targets
    ]

    def undo() -> None:
        for target, before in zip(targets, copies, strict=True):
            if isinstance(target, plain.GENERATORS):
                plain.copy_generator(before, target)
            elif not isinstance(target, np.ndarray):
                _fill(target, before)
            elif target.flags.writeable:
                target[...] = before

    return undo
