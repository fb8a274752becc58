"""Fingerprints: equal for the same code and data in any process, and different otherwise.

A pickle will not do. Its bytes vary with hash seeds and object identity, and stay the same when an
imported function is edited. Run directories keep results under these digests, so the digest of a
value may change only if it was wrong.
"""

import abc
import enum
import functools
import marshal
import pickle
import sys
from collections.abc import Callable, Iterable, Mapping
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeAlias, TypeVar

import cloudpickle
from xxhash import xxh3_128_digest

from tidemill.client.fingerprint.aliasing import (
    NO_MUTABLES,
    Aliasing,
    Mutables,
    Visit,
    is_marker,
    is_mutable,
    is_sealed,
)
from tidemill.client.fingerprint.broadcasts import FilledIn, reduce_in_place
from tidemill.client.fingerprint.bytecode import Effects, captured, effects_of
from tidemill.client.future import Future
from tidemill.client.provenance import first_release, provenance
from tidemill.client.provenance.sources import absolute
from tidemill.model.files import File, is_url
from tidemill.protocol import classes
from tidemill.protocol.pickling import is_found_by_name, travels_by_value
from tidemill.protocol.storage.filesystem import LocalFiles

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
# The last version of marshal whose output does not depend on identity or interning.
CANONICAL = 2

_DEFINITIONS = (FunctionType, type)
_CONTAINERS = frozenset({list, dict, set, bytearray})
_CO_NESTED = 0x10
_MOST_REMEMBERED = 512
_LONG_BYTES = 4096
_DEEPEST = 1000  # Under a raised recursion limit, a deeper walk could overflow the stack.
_ABSENT = object()
# Entries of a class that Python derives from the others, or that say only where it was written.
_INCIDENTAL = frozenset(
    {"__dict__", "__weakref__", "__module__", "__firstlineno__", "__slotnames__"}
    | {"_abc_impl", "__dataclass_fields__", "__dataclass_params__", "__annotate_func__"}
)

# A fingerprint holds while ``getter(argument) is expected`` for each of its watches.
_Watch: TypeAlias = tuple[Callable[[Any], object], object, object]


class Fingerprint(NamedTuple):
    digest: bytes
    mutables: Mutables = NO_MUTABLES
    modules: frozenset[str] = frozenset()  # Those that workers will import for it.
    reads: frozenset[str] = frozenset()  # The globals of those that travel by value.
    variables: frozenset[str] = frozenset()  # Those of them that are assigned, or are mutable.
    takes_futures: bool = False
    is_stateless: bool = False  # No call can change it, so one unpickled copy may serve many tasks.
    has_variables: bool = True  # Its code or classes keep mutable data of the user's.
    is_constant: bool = False  # Nor are its classes of a kind that anyone assigns to.


class _Remembered(NamedTuple):
    definition: object  # Held, so that its id is not reused.
    fingerprint: Fingerprint
    watches: list[_Watch]


_remembered: dict[int, _Remembered] = {}


def fingerprint(value: object, prefix: bytes = b"") -> Fingerprint:
    """Raises if the value cannot be pickled, or is nested very deeply."""
    walk = _Walk()
    digest = prefix + xxh3_128_digest(walk.digest(value) + walk.aliasing.trail())
    if not walk.modules and not walk.reads:
        return Fingerprint(digest, walk.aliasing.mutables)
    return Fingerprint(digest, walk.aliasing.mutables, *walk.names())


def fingerprint_callable(function: object) -> Fingerprint:
    """Like ``fingerprint``, but remembered until something that it covers changes."""
    known = _remembered.get(id(function))
    if known is not None:
        try:
            for getter, argument, expected in known.watches:
                if getter(argument) is not expected:
                    break
            else:
                return known.fingerprint
        except ValueError:  # A closure's variable was deleted.
            pass
    walk = _Walk(in_definition=True)
    uploads = b"".join(sorted(provenance.sources.uploaded.values()))  # Any task may read them.
    result = Fingerprint(
        xxh3_128_digest(walk.digest(function) + uploads + walk.aliasing.trail()),
        walk.aliasing.mutables,
        *walk.names(),
        walk.takes_futures,
        not (walk.saw_mutable_data or walk.saw_stateful_code),
        walk.saw_variables,
        not walk.saw_variables and all(map(_is_frozen, walk.classes)),
    )
    if len(_remembered) >= _MOST_REMEMBERED:
        _remembered.clear()
    if walk.saw_mutable_data or walk.saw_bulky_data:
        _remembered.pop(id(function), None)
    else:
        _remembered[id(function)] = _Remembered(function, result, walk.watches)
    for cls in walk.classes:
        if classes.lacks_name(cls):
            classes.give_name(cls, xxh3_128_digest(_Walk(in_definition=True).digest(cls)))
    return result


def read_sources_again() -> None:
    """For workers that are about to import the user's modules as they are now."""
    provenance.forget()
    _remembered.clear()


def _join(tag: bytes, parts: Iterable[bytes]) -> bytes:
    return b"#" + xxh3_128_digest(b":".join([tag, *parts]))


class _Walk:
    def __init__(self, *, in_definition: bool = False) -> None:
        self.watches: list[_Watch] = []
        self.classes: list[type] = []  # Those that travel by value.
        self.modules: set[str] = set()
        self.reads: set[str] = set()
        self.variables: set[str] = set()
        self.takes_futures = False
        self.aliasing = Aliasing()
        self.saw_mutable_data = False
        self.saw_bulky_data = False  # Remembering it would keep its memory.
        self.saw_stateful_code = False
        self.saw_variables = False
        self._in_definition = in_definition
        self._done: dict[int, Visit] = {}
        self._open: dict[int, int] = {}
        self._globals: set[tuple[int, str]] = set()
        self._fixed_state: object = None  # The fields of the immutable object that was last met.

    def names(self) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
        return frozenset(self.modules), frozenset(self.reads), frozenset(self.variables)

    def digest(self, value: Any, is_news: bool = True) -> bytes:
        """Meeting an object again is no news if it is reached by the same name."""
        kind = type(value)
        if kind in ATOMS:
            is_long_bytes = kind is bytes and len(value) > _LONG_BYTES
            return self._shorten(value if is_long_bytes else marshal.dumps(value, CANONICAL), kind)
        if kind is FilledIn:
            self.saw_bulky_data = True
            return b"B" + bytes(value.digest())
        identity, aliasing, depth = id(value), self.aliasing, len(self._open)
        if visit := self._done.get(identity):
            if is_news:
                aliasing.revisit(visit)
            return visit[1]
        if identity in self._open:
            if isinstance(value, (enum.Enum, *_DEFINITIONS)):
                aliasing.loops_met += 1
            else:
                aliasing.mutables_met += 1
            return b"^%d" % (depth - self._open[identity])
        if depth >= _DEEPEST:
            raise RecursionError(f"It is nested over {_DEEPEST} deep.")
        mutables, loops = aliasing.mutables_met, aliasing.loops_met
        self._open[identity] = depth
        digest = self._composite(value, kind)
        del self._open[identity]
        if isinstance(value, (type, ModuleType)) or (kind is FunctionType and _has_name(value)):
            aliasing.mutables_met, aliasing.loops_met = mutables, loops  # There is only one.
        self._done[identity] = aliasing.leave(value, digest, mutables, loops)
        return digest

    def _shorten(self, data: bytes, kind: type) -> bytes:
        if len(data) <= _LONG_BYTES:
            return data
        self.saw_bulky_data = True
        return (b"B" if kind is bytes else b"M") + xxh3_128_digest(data)

    def _items(self, tag: bytes, items: tuple[Any, ...] | list[Any]) -> bytes:
        if len(items) > 8 and ATOMS.issuperset(map(type, items)):
            return _join(tag, [self._shorten(marshal.dumps(items, CANONICAL), list)])
        return _join(tag, map(self.digest, items))

    def _composite(self, value: Any, kind: type) -> bytes:
        if kind is tuple:
            return self._items(b"tuple", value)
        if kind is Future:
            self.saw_mutable_data = True  # Remembering it would keep its result alive.
            return _join(b"future", [self.digest(value.key), value._state.origin])
        if kind is File:
            self.saw_mutable_data = True
            return self._items(b"file", (value.location, value.output, _version_of(value)))
        if isinstance(value, _DEFINITIONS):
            return self._definition(value) if self._in_definition else self._remembered(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        if kind is CodeType:
            return _code_digest(value, id(value))
        if kind is frozenset:
            return _join(b"frozenset", sorted(map(self.digest, value)))
        # Built-in functions, descriptors and the like are covered by what they belong to.
        is_fixed = kind not in _CONTAINERS and (kind in _WRAPPERS or is_marker(kind))
        self.saw_mutable_data |= not is_fixed
        if kind in _CONTAINERS and value is not self._fixed_state:
            self.aliasing.meet(value)
        if kind is list:
            return self._items(b"list", value)
        if kind is dict:  # Its order counts, since a function can see it.
            return _join(
                b"dict", [self._items(b"", list(value)), self._items(b"", [*value.values()])]
            )
        if kind is set:
            return _join(b"set", sorted(map(self.digest, value)))
        if kind is bytearray or kind is pickle.PickleBuffer:
            return b"b" + xxh3_128_digest(value if kind is bytearray else value.raw())
        return self._object(value, kind, is_fixed)

    def _object(self, value: Any, kind: type, is_fixed: bool) -> bytes:
        reducer = cloudpickle.Pickler.dispatch_table.get(kind)
        reduced = reducer(value) if reducer else reduce_in_place(value)
        if isinstance(reduced, str):
            name = (_home_of_global(value, reduced), reduced, getattr(value, "__wrapped__", None))
            return self._items(b"global", name)
        build, arguments, *rest = reduced
        if kind is TypeVar and reducer is not None and len(arguments) > 2:
            arguments = arguments[:-1]  # A random id.
        if isinstance(value, (set, frozenset)) and arguments == (list(value),):
            arguments = (frozenset(value),)
        aliasing, can_change = self.aliasing, not is_fixed and is_mutable(value)
        if can_change:
            aliasing.meet(value)
        was_inside, mutables = aliasing.is_inside, aliasing.mutables_met
        if is_sealed(kind):
            aliasing.is_inside = True
        elif was_inside and getattr(value, "dtype", None) == "O":  # Its items are the user's.
            aliasing.is_inside = False
        parts = [self.digest(build), self.digest(arguments)]
        self._fixed_state = rest[0] if rest and not can_change else None
        contents = [part and list(part) for part in rest[1:3]]
        parts += map(self.digest, (*rest[:1], *contents))
        if aliasing.is_inside and not can_change:
            aliasing.mutables_met = mutables
        aliasing.is_inside = was_inside
        return _join(b"object", parts)

    def _module(self, module: ModuleType) -> bytes:
        name = module.__name__
        if name != "__main__" and travels_by_value(name):
            names = (each for each in vars(module) if not each.startswith("__"))
            self.saw_stateful_code = self.saw_variables = True
            return _join(b"module", self._namespace(vars(module), sorted(names)))
        self.modules.add(name)
        self.watches.append((vars(module).get, "__spec__", vars(module).get("__spec__")))
        return self._items(b"module", (name, provenance.stamp(module)))

    def _remembered(self, definition: Any) -> bytes:
        known = fingerprint_callable(definition)
        self.modules |= known.modules
        self.reads |= known.reads
        self.variables |= known.variables
        self.aliasing.absorb(known.mutables)
        return known.digest

    def _definition(self, definition: Any) -> bytes:
        home = provenance.home_of(definition)
        if home is not None and first_release.is_tidemills(home.__name__):
            self.modules.add("tidemill")
            name = first_release.name_of(definition.__qualname__)
            module = (first_release.home_of(home.__name__, name), first_release.VERSION)
            return _join(b"definition", [self.digest(name), self._items(b"module", module)])
        parts = [self.digest(definition.__qualname__)]
        if home is not None:
            parts.append(self.digest(home))
        if isinstance(definition, FunctionType):
            if home is None or not provenance.is_installed(home):
                parts += self._function(definition, imported=home is not None)
        elif home is None:
            outer, self.aliasing.owner = self.aliasing.owner, definition
            parts += self._class(definition)
            self.aliasing.owner = outer
        return _join(b"definition", parts)

    def _class(self, cls: type) -> list[bytes]:
        self.saw_stateful_code = True  # A worker chooses its classes anew for each task.
        self.classes.append(cls)
        members = vars(cls)
        self.watches.append((len, members, len(members)))
        names, fields = members.keys() - _INCIDENTAL, members.get("__dataclass_fields__", {})
        if fields and str(cls.__doc__).startswith(f"{cls.__name__}("):
            names.discard("__doc__")  # Generated, and with the repr of each default.
        metadata = tuple((name, *field.metadata.items()) for name, field in fields.items())
        parts = map(self.digest, (type(cls), cls.__bases__, metadata, provenance.ordinal_of(cls)))
        return [*parts, *self._namespace(members, sorted(names)), *self._registered(cls)]

    def _registered(self, cls: type) -> list[bytes]:
        """The virtual subclasses of an abstract class."""
        if not isinstance(cls, abc.ABCMeta):
            return []
        self.saw_mutable_data = True
        references = abc._get_dump(cls)[0]  # type: ignore[attr-defined]
        return sorted(self.digest(each()) for each in references)

    def _function(self, function: FunctionType, *, imported: bool) -> list[bytes]:
        code, effects = function.__code__, effects_of(function.__code__)
        self.takes_futures |= effects.takes_futures
        if not imported:
            self.saw_stateful_code |= _may_change_itself(function, effects)
            self.saw_variables |= effects.changes_classes
            self.reads |= effects.reads
            self.variables |= effects.writes
        texts = (function.__name__, function.__doc__, _annotations(function))
        parts = [_code_digest(code, id(code)), *map(self.digest, texts)]
        for name in ("__code__", "__defaults__", "__kwdefaults__", "__name__", "__doc__"):
            self.watches.append((function.__getattribute__, name, getattr(function, name)))
        parts += (self._variable("", value, imported) for value in function.__defaults__ or ())
        for namespace in (function.__kwdefaults__ or {}, vars(function)):
            self.watches.append((len, namespace, len(namespace)))
            parts += self._namespace(namespace, sorted(namespace), imported)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            parts.append(self._cell(function, name, cell, imported))
        self.modules |= effects.imports_by_name
        if modules := _modules_behind(function, effects, imported):
            self.modules.update(modules)
            parts.append(self.digest(provenance.sources.stamp(modules)))
        # What an imported function assigns is its own running state, wherever it runs.
        names = sorted(effects.reads - effects.writes if imported else effects.reads)
        aliasing = self.aliasing
        before = aliasing.mutables_met
        parts += self._namespace(function.__globals__, names, imported, are_globals=True)
        aliasing.mutables_met = before  # A copy of the function would have the same globals.
        return parts

    def _namespace(
        self,
        namespace: Mapping[str, Any],
        names: Iterable[str],
        imported: bool = False,
        are_globals: bool = False,
    ) -> list[bytes]:
        parts: list[bytes] = []
        for name in names:
            value = namespace.get(name, _ABSENT)
            self.watches.append((namespace.get, name, None if value is _ABSENT else value))
            if name == "__annotations__":
                value = repr(value)
            if value is not _ABSENT:
                is_news = not are_globals or (id(namespace), name) not in self._globals
                if are_globals:
                    self._globals.add((id(namespace), name))
                parts += (self.digest(name), self._variable(name, value, imported, is_news))
        return parts

    def _cell(self, function: FunctionType, name: str, cell: CellType, imported: bool) -> bytes:
        if name in effects_of(function.__code__).assigned_cells and not imported:
            self.saw_variables = True
            self.aliasing.meet(cell)
        elif not imported:
            self.aliasing.read([cell])
        try:
            value = cell.cell_contents
        except ValueError:
            self.saw_mutable_data = True
            return b"empty"
        self.watches.append((cell.__getattribute__, "cell_contents", value))
        return self._variable(name, value, imported, value is not vars(function).get("__wrapped__"))

    def _variable(self, name: str, value: Any, imported: bool, is_news: bool = True) -> bytes:
        # A worker has its own copy of an imported module's lists, caches and locks.
        if imported and not _is_constant(value):
            return b"local"
        if name == "repr_running" and value == set():  # Of a dataclass, which may be remembered.
            return _join(b"set", ())
        before = self.aliasing.mutables_met
        digest = self.digest(value, is_news)
        speaks_for_itself = type(value) is FunctionType
        if self.aliasing.mutables_met > before and not (speaks_for_itself or _is_generated(name)):
            self.saw_variables = True
            self.variables.add(name)
        return digest


class _Slotted:
    __slots__ = ("slot",)


_WRAPPERS = frozenset(
    {BuiltinFunctionType, property, classmethod, staticmethod, type(vars(_Slotted)["slot"])}
)


def _is_generated(name: str) -> bool:
    """The bookkeeping that Python adds to enums, named tuples and other classes."""
    return name[:1] == "_" == name[-1:] or name == "_field_defaults"


def _is_frozen(cls: type) -> bool:
    parameters = getattr(cls, "__dataclass_params__", None)
    return issubclass(cls, (enum.Enum, tuple)) or bool(parameters and parameters.frozen)


def _has_name(function: FunctionType) -> bool:
    return isinstance(function.__module__, str) and is_found_by_name(function)


def _home_of_global(value: object, name: str) -> ModuleType | None:
    module = getattr(value, "__module__", None)
    if module is None and type(value).__module__ != "builtins":  # As with SciPy's ufuncs.
        module = pickle.whichmodule(value, name)  # type: ignore[attr-defined]
    home = sys.modules.get(module or "")
    return home if home is not None and not travels_by_value(home.__name__) else None


def _may_change_itself(function: FunctionType, effects: Effects) -> bool:
    """Or another function that travels with it, which is itself a mutable object."""
    assigns_cells = not effects.assigned_cells.isdisjoint(function.__code__.co_freevars)
    if effects.sets_attributes or effects.writes or assigns_cells:
        return True
    only_called = effects.reads - effects.handles
    values = [each for name, each in captured(function).items() if name not in only_called]
    values += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return any(isinstance(v, (*_DEFINITIONS, tuple)) and not _is_constant(v) for v in values)


def _modules_behind(function: FunctionType, effects: Effects, imported: bool) -> tuple[str, ...]:
    """What it imports itself, and the submodules that it may reach as a package's attributes."""
    package = function.__globals__.get("__package__") or ""
    # The imports of an imported function are among those of its module.
    modules = [] if imported else [absolute(name, package) for name in effects.imports]
    values = [*captured(function).values(), *(function.__defaults__ or ())]
    for name in [*modules, *(each.__name__ for each in values if isinstance(each, ModuleType))]:
        modules += provenance.sources.submodules(name, effects.names)
    return tuple(sorted(modules))


def _is_constant(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(_is_constant, value))
    if isinstance(value, _DEFINITIONS):  # Others, such as decorated ones, may hold any state.
        return provenance.home_of(value) is not None
    return type(value) in ATOMS or isinstance(value, ModuleType)


def _version_of(file: File) -> tuple[tuple[str, int, int], ...]:
    """A task whose input file was edited is another task."""
    try:
        entries = (
            [] if file.output or is_url(file.location) else LocalFiles().listing(file.location)
        )
    except OSError:
        entries = []
    return tuple((each.name, each.size, each.changed) for each in entries)


def _annotations(function: FunctionType) -> str:
    try:
        return repr(function.__annotations__)
    except NameError:  # From Python 3.14 they are evaluated on first use.
        return ""


@functools.lru_cache(maxsize=2048)
def _code_digest(code: CodeType, _identity: int) -> bytes:
    """What code does, without its file or line numbers."""
    signature = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
    names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    body = (code.co_code, code.co_exceptiontable, code.co_consts, code.co_flags & ~_CO_NESTED)
    return _Walk().digest((signature, names, body))
