"""Python's own state around a function that is traced once, and whose trace then runs many times.

A draw from a generator of random numbers, or an assignment to an object, happens only while
tracing. Neither shows in the graph, so both are found by comparing what the function can reach
before and after.
"""

from __future__ import annotations

import collections
import contextlib
import dis
import functools
import itertools
import pickle
import random
import sys
import threading
import types
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensmith.frontend import source, trees
from tensmith.frontend.tracing import Tracer, current_scope

R = TypeVar("R")
# The search for what a function can reach stops here, so that it costs a few milliseconds at most.
_MOST_OBJECTS = 2000
_MOST_ITEMS = 200
# An array up to this size is compared by its content, which finds an update in place.
_COMPARED_BYTES = 1 << 24
_PLAIN = (str, bytes, int, float, complex, type(None), np.ndarray, np.generic, Tracer)
_LIBRARIES = source.LIBRARIES | {"jax", "torch", *sys.stdlib_module_names}
_GENERATOR_MAKERS = frozenset("default_rng RandomState Random SystemRandom SeedSequence".split())
_ABSENT = object()


class _Warnings(threading.local):
    """How many draws have been reported, so that the function around a loop repeats none."""

    draws = 0


_warnings = _Warnings()


def _is_users(value: Any) -> bool:
    """Tell whether a function or a class is none of the libraries'."""
    return str(value.__module__).partition(".")[0] not in _LIBRARIES


@functools.lru_cache(1024)
def _names(code: types.CodeType) -> tuple[str, ...]:
    """List the globals and the attributes that code mentions, in its inner functions too."""
    inner = [_names(item) for item in code.co_consts if isinstance(item, types.CodeType)]
    return tuple(dict.fromkeys(itertools.chain(code.co_names, *inner)))


def attributes_of(value: Any) -> dict[str, Any]:
    """Return what an instance holds, in its `__dict__` or its slots. No code of its class runs."""
    found = {}
    with contextlib.suppress(AttributeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    found[name] = slot.__get__(value)
    return found


def _variables(function: types.FunctionType) -> dict[str, Any]:
    """Return the globals that a function names, and the variables that it closes over."""
    found = {}
    if _is_users(function):
        names = function.__globals__
        found = {name: names[name] for name in _names(function.__code__) if name in names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def _contents(value: Any) -> Mapping[Any, Any]:
    """Return what can be assigned to in `value`, by name or by place."""
    if isinstance(value, types.FunctionType):
        return _variables(value)
    if isinstance(value, (dict, list, tuple)):
        items = dict.items(value) if isinstance(value, dict) else enumerate(value)
        return dict(items) if len(value) <= _MOST_ITEMS else {}
    if isinstance(value, type):
        return dict(vars(value)) if _is_users(value) else {}
    is_namespace = isinstance(value, types.SimpleNamespace)
    return attributes_of(value) if is_namespace or _is_users(type(value)) else {}


def _links(value: Any) -> Iterable[Any]:
    """Return what `value` leads to besides its `_contents`."""
    if isinstance(value, types.FunctionType):
        modules = [x for x in _variables(value).values() if isinstance(x, types.ModuleType)]
        mentioned = [vars(x).get(name) for x in modules for name in _names(value.__code__)]
        return [*mentioned, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, types.BuiltinMethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return value.func, *value.args, *value.keywords.values()
    if _is_users(type(value)):
        return type(value).__mro__
    # A library's wrapper of a function, or a frozen distribution of SciPy's.
    held = getattr(value, "__dict__", {})
    return map(held.get, ("__wrapped__", "__func__", "__self__", "dist", "_random_state"))


class _Reached(NamedTuple):
    """An object, and what it held when it was found."""

    owner: Any
    contents: Mapping[Any, Any]


def _reach(roots: Iterable[Any]) -> list[_Reached]:
    """List the objects that code can get at from `roots`, the nearest first."""
    found: dict[int, _Reached] = {}
    waiting = collections.deque(roots)
    while waiting and len(found) < _MOST_OBJECTS:
        value = waiting.popleft()
        if not issubclass(type(value), _PLAIN) and id(value) not in found:
            found[id(value)] = reached = _Reached(value, _contents(value))
            waiting += [*reached.contents.values(), *_links(value)]
    return list(found.values())


def may_reach_tracer(*roots: Any) -> bool:
    """Tell whether a function, or its static arguments, may now lead to a traced value."""
    reached = _reach(roots)
    return len(reached) == _MOST_OBJECTS or any(
        isinstance(item, Tracer) and item.scope is not None
        for _, contents in reached
        for item in contents.values()
    )


def _state_of(generator: Any) -> Any:
    """Return the state of a generator of random numbers, or None for anything else."""
    numpy_random, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    if isinstance(generator, random.Random) and not isinstance(generator, random.SystemRandom):
        return generator.getstate()
    if numpy_random and isinstance(generator, numpy_random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    if numpy_random and isinstance(generator, numpy_random.Generator | numpy_random.BitGenerator):
        # This has the seed's count of spawned children too.
        return pickle.dumps(generator)
    if torch and isinstance(generator, torch.Generator):
        return generator.get_state().numpy().tobytes()
    return None


@functools.lru_cache(1024)
def _makes_unseeded_generator(code: types.CodeType) -> bool:
    """Tell whether code has a call such as `default_rng()`, which gives other numbers each time."""
    if _GENERATOR_MAKERS.isdisjoint(_names(code)):
        return False
    steps = [x for x in dis.get_instructions(code) if x.opname not in ("PRECALL", "PUSH_NULL")]
    inner = [item for item in code.co_consts if isinstance(item, types.CodeType)]
    return any(map(_makes_unseeded_generator, inner)) or any(
        load.argval in _GENERATOR_MAKERS and (call.opname, call.arg) == ("CALL", 0)
        for load, call in itertools.pairwise(steps)
        if load.opcode in dis.hasname
    )


def _generators(owners: list[Any], names: set[str]) -> list[Any]:
    """List the generators among `owners`, and the global ones, for code that mentions `names`."""
    # A function that seeds what it draws from repeats itself in Python too.
    if not names.isdisjoint(["seed", "manual_seed"]):
        return []
    shared: list[Any] = [getattr(sys.modules.get("torch"), "default_generator", None)]
    # Libraries use Python's generator for names and searches, which say nothing of the result.
    if "random" in names:
        shared.append(random.random)
    # NumPy imports its module on first use, which must not be between our two looks.
    if "random" in names or "numpy.random" in sys.modules:
        shared.append(np.random.random)
    candidates = [*owners, *(getattr(x, "__self__", x) for x in shared)]
    return [x for x in candidates if _state_of(x) is not None]


@contextlib.contextmanager
def _watching_draws(reached: Iterable[_Reached], each: str) -> Iterator[None]:
    owners = [owner for owner, _ in reached]
    codes = [x.__code__ for x in owners if isinstance(x, types.FunctionType) and _is_users(x)]
    # A class leads to all its methods, and a constructor's seeds say nothing of this call.
    codes = [code for code in codes if not code.co_name.startswith("__")]
    generators = _generators(owners, {name for code in codes for name in _names(code)})
    before, reported = list(map(_state_of, generators)), _warnings.draws
    yield
    drew = list(map(_state_of, generators)) != before or any(map(_makes_unseeded_generator, codes))
    if drew and _warnings.draws == reported:
        _warnings.draws += 1
        source.warn(
            f"random numbers are drawn once, while tracing, so every {each} gets the same ones; "
            "use ts.random with a key for each, or draw them beforehand and pass them in"
        )


def call_repeated(each: str, function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    """Call a user's function whose trace, if one is open, will serve `each` step or item."""
    if current_scope() is None:
        return source.call_user(function, *args, **kwargs)
    with _watching_draws(_reach([function, args, kwargs]), each):
        return source.call_user(function, *args, **kwargs)


def _digest(value: Any) -> int | None:
    if type(value) is np.ndarray and value.nbytes <= _COMPARED_BYTES and value.dtype.kind != "O":
        return zlib.crc32(value.tobytes())
    return None


def _nodes(tree: Any) -> list[Any]:
    """List the containers of a tree, and its leaves."""
    found: list[Any] = []

    def note(node: Any) -> bool:
        found.append(node)
        return False

    trees.flatten(tree, note)
    return found


def _describe(owner: Any, place: Any) -> str:
    if isinstance(owner, types.FunctionType):
        return f"the variable {place!r}"
    if isinstance(owner, (dict, list)):
        return f"the item [{place!r}] of a {type(owner).__name__}"
    return f"the attribute {place!r} of a {type(owner).__name__}"


def _put_back(owner: Any, place: Any, old: Any) -> None:
    """Take a traced value, which is of no use after its trace, out of the user's object."""
    if isinstance(owner, types.FunctionType):
        cells = dict(zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True))
        if place in cells:
            cells[place].cell_contents = old
        else:
            owner.__globals__[place] = old
    elif isinstance(owner, (dict, list)):
        owner[place] = old
    elif old is _ABSENT:
        (delattr if isinstance(owner, type) else object.__delattr__)(owner, place)
    else:
        (setattr if isinstance(owner, type) else object.__setattr__)(owner, place, old)


class _Assignments:
    """Finds the assignments of a function that the calls of its trace will not make.

    Those are any traced value that it stores, and any change to one of its own `arguments`. What
    it counts or caches elsewhere is taken to be meant for the tracing alone.
    """

    def __init__(self, reached: list[_Reached], arguments: list[Any]) -> None:
        self._reached = reached
        own = set(map(id, _nodes(arguments)))
        self._digests = {
            (id(owner), place): _digest(item)
            for owner, contents in reached
            if id(owner) in own and not callable(owner)
            for place, item in contents.items()
        }

    def _is_lost(self, owner: Any, place: Any, old: Any, new: Any) -> bool:
        if new is old:
            key = id(owner), place
            return self._digests.get(key) is not None and self._digests[key] != _digest(new)
        if old is _ABSENT and isinstance(owner, (dict, list)):
            return False
        if isinstance(new, Tracer):
            return True
        is_first_value = old is _ABSENT or old is None
        return (id(owner), place) in self._digests and not is_first_value

    def lost(self, result: Any) -> list[str]:
        """Describe each, and leave no traced value in an object that outlasts the trace."""
        found, returned = [], set(map(id, _nodes(result)))
        for owner, before in self._reached:
            for place, new in _contents(owner).items():
                old = before.get(place, _ABSENT)
                if id(owner) not in returned and self._is_lost(owner, place, old, new):
                    found.append(_describe(owner, place))
                    is_new_variable = old is _ABSENT and isinstance(owner, types.FunctionType)
                    if isinstance(new, Tracer) and not is_new_variable:
                        _put_back(owner, place, old)
        return found


def call_jitted(function: Callable[..., R], args: Iterable[Any], kwargs: Mapping[str, Any]) -> R:
    """Call a user's function whose trace will serve many calls, and warn of what they lack."""
    arguments = [*args, *kwargs.values()]
    if isinstance(function, types.MethodType):
        arguments.append(function.__self__)
    reached = _reach([function, *arguments])
    assignments = _Assignments(reached, arguments)
    with _watching_draws(reached, "call"):
        result = source.call_user(function, *args, **kwargs)
    if lost := assignments.lost(result):
        source.warn(
            f"the function changes {lost[0]}, which its compiled calls do not; return the new "
            "value, and assign it outside"
        )
    return result
