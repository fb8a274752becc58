"""Fingerprints: equal for the same code and data in any process, and different otherwise.

A pickle will not do. Its bytes vary with hash seeds and object identity, and stay the same when an
imported function is edited.
"""

import contextlib
import dis
import functools
import marshal
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import cloudpickle
from xxhash import xxh3_128_digest

from tidemill.client import provenance
from tidemill.client.future import Future
from tidemill.client.sources import absolute
from tidemill.model.files import File, is_url
from tidemill.protocol import classes
from tidemill.protocol.filesystem import LocalFiles
from tidemill.protocol.pickling import PROTOCOL, travels_by_value

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
# The last version of marshal whose output does not depend on identity or interning.
CANONICAL = 2

_DEFINITIONS = (FunctionType, type)
_CO_NESTED = 0x10
_MOST_REMEMBERED = 512
_LONG_BYTES = 4096
_ABSENT = object()
_EFFECTS = {
    "LOAD_GLOBAL": "read",
    "LOAD_NAME": "read",
    "STORE_GLOBAL": "write",
    "DELETE_GLOBAL": "write",
    "STORE_DEREF": "cell",
    "STORE_ATTR": "attribute",
}
# Entries of a class that Python derives from the others, or that say only where it was written.
_INCIDENTAL = frozenset(
    {"__dict__", "__weakref__", "__module__", "__firstlineno__", "__slotnames__"}
    | {"_abc_impl", "__dataclass_fields__", "__dataclass_params__", "__annotate_func__"}
)

# A fingerprint holds while ``getter(argument) is expected`` for each of its watches.
_Watch: TypeAlias = tuple[Callable[[Any], object], object, object]


class CallableFingerprint(NamedTuple):
    digest: bytes
    # No call can change it, so one unpickled copy may serve many tasks.
    is_stateless: bool


class _Remembered(NamedTuple):
    definition: object  # Held, so that its id is not reused.
    fingerprint: CallableFingerprint
    watches: list[_Watch]


_remembered: dict[int, _Remembered] = {}


def fingerprint(value: object) -> bytes:
    """Sixteen bytes for a value. Raises if the value cannot be pickled."""
    return xxh3_128_digest(_Walk().digest(value))


def fingerprint_callable(function: object) -> CallableFingerprint:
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
    digest = xxh3_128_digest(walk.digest(function) + uploads)
    result = CallableFingerprint(digest, not (walk.saw_mutable_data or walk.saw_stateful_code))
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
        self.saw_mutable_data = False
        self.saw_bulky_data = False  # Remembering it would keep its memory.
        self.saw_stateful_code = False
        self._in_definition = in_definition
        self._done: dict[int, tuple[object, bytes]] = {}
        self._open: dict[int, int] = {}

    def digest(self, value: Any) -> bytes:
        kind = type(value)
        if kind in ATOMS:
            is_long_bytes = kind is bytes and len(value) > _LONG_BYTES
            return self._shorten(value if is_long_bytes else marshal.dumps(value, CANONICAL), kind)
        identity = id(value)
        if identity in self._done:
            return self._done[identity][1]
        if identity in self._open:
            return b"^%d" % (len(self._open) - self._open[identity])
        self._open[identity] = len(self._open)
        digest = self._composite(value, kind)
        del self._open[identity]
        self._done[identity] = (value, digest)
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
            return _join(b"future", [self.digest(value.key), value._entry.origin])
        if kind is File:
            self.saw_mutable_data = True
            return self._items(b"file", (value.location, value.output, _version_of(value)))
        if isinstance(value, _DEFINITIONS):
            if self._in_definition:
                return self._definition(value)
            return fingerprint_callable(value).digest
        if isinstance(value, ModuleType):
            return self._module(value)
        if kind is CodeType:
            return _read_code(value).digest
        if kind is frozenset:
            return _join(b"frozenset", sorted(map(self.digest, value)))
        # Built-in functions, descriptors and the like are covered by what they belong to.
        is_fixed = kind is BuiltinFunctionType or kind in _WRAPPERS
        self.saw_mutable_data |= not is_fixed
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
        return self._object(value, kind)

    def _object(self, value: Any, kind: type) -> bytes:
        reducer = cloudpickle.Pickler.dispatch_table.get(kind)
        reduced = reducer(value) if reducer else value.__reduce_ex__(PROTOCOL)
        if isinstance(reduced, str):
            home = sys.modules.get(getattr(value, "__module__", None) or "")
            is_imported = home is not None and not travels_by_value(home.__name__)
            name = (home if is_imported else None, reduced, getattr(value, "__wrapped__", None))
            return self._items(b"global", name)
        build, arguments, *rest = reduced
        if isinstance(value, (set, frozenset)) and arguments == (list(value),):
            arguments = (frozenset(value),)
        contents = [part and list(part) for part in rest[1:3]]
        return self._items(b"object", (build, arguments, *rest[:1], *contents))

    def _module(self, module: ModuleType) -> bytes:
        name = module.__name__
        if name != "__main__" and travels_by_value(name):
            names = (each for each in vars(module) if not each.startswith("__"))
            self.saw_stateful_code = True
            return _join(b"module", self._namespace(vars(module), sorted(names)))
        self.watches.append((vars(module).get, "__spec__", vars(module).get("__spec__")))
        return self._items(b"module", (name, provenance.stamp(module)))

    def _definition(self, definition: Any) -> bytes:
        home = provenance.home_of(definition)
        parts = [self.digest(definition.__qualname__)]
        if home is not None:
            parts.append(self.digest(home))
        if isinstance(definition, FunctionType):
            if home is None or not provenance.is_installed(home):
                parts += self._function(definition, imported=home is not None)
        elif home is None:
            parts += self._class(definition)
        return _join(b"definition", parts)

    def _class(self, cls: type) -> list[bytes]:
        # A worker has one object for all versions of a class, and unpickling sets its members.
        self.saw_stateful_code = True
        self.classes.append(cls)
        members = vars(cls)
        self.watches.append((len, members, len(members)))
        names, fields = members.keys() - _INCIDENTAL, members.get("__dataclass_fields__", {})
        if fields and str(cls.__doc__).startswith(f"{cls.__name__}("):
            names.discard("__doc__")  # Generated, and with the repr of each default.
        metadata = tuple((name, *field.metadata.items()) for name, field in fields.items())
        parts = map(self.digest, (type(cls), cls.__bases__, metadata, provenance.ordinal_of(cls)))
        return [*parts, *self._namespace(members, sorted(names))]

    def _function(self, function: FunctionType, *, imported: bool) -> list[bytes]:
        code, cells = _read_code(function.__code__), function.__code__.co_freevars
        self.saw_stateful_code |= not imported and (
            code.sets_attributes or bool(code.writes) or not code.assigned_cells.isdisjoint(cells)
        )
        texts = (function.__name__, function.__doc__, _annotations(function))
        parts = [code.digest, *map(self.digest, texts)]
        for name in ("__code__", "__defaults__", "__kwdefaults__", "__name__", "__doc__"):
            self.watches.append((function.__getattribute__, name, getattr(function, name)))
        parts += (self._reference(value, imported) for value in function.__defaults__ or ())
        for namespace in (function.__kwdefaults__ or {}, vars(function)):
            self.watches.append((len, namespace, len(namespace)))
            parts += self._namespace(namespace, sorted(namespace), imported)
        parts += (self._cell(cell, imported) for cell in function.__closure__ or ())
        if modules := _modules_behind(function, code, imported):
            parts.append(self.digest(provenance.sources.stamp(modules)))
        # What an imported function assigns is its own running state, wherever it runs.
        names = [name for name in code.reads if not (imported and name in code.writes)]
        return parts + self._namespace(function.__globals__, names, imported)

    def _namespace(
        self, namespace: Mapping[str, Any], names: Iterable[str], imported: bool = False
    ) -> list[bytes]:
        parts: list[bytes] = []
        for name in names:
            value = namespace.get(name, _ABSENT)
            self.watches.append((namespace.get, name, None if value is _ABSENT else value))
            if name == "__annotations__":
                value = repr(value)
            if value is not _ABSENT:
                parts += (self.digest(name), self._reference(value, imported))
        return parts

    def _cell(self, cell: CellType, imported: bool) -> bytes:
        try:
            value = cell.cell_contents
        except ValueError:
            self.saw_mutable_data = True
            return b"empty"
        self.watches.append((cell.__getattribute__, "cell_contents", value))
        return self._reference(value, imported)

    def _reference(self, value: Any, imported: bool) -> bytes:
        # A worker has its own copy of an imported module's lists, caches and locks.
        if imported and not _is_constant(value):
            return b"local"
        return self.digest(value)


class _Slotted:
    __slots__ = ("slot",)


_WRAPPERS = frozenset({property, classmethod, staticmethod, type(vars(_Slotted)["slot"])})


def _modules_behind(function: FunctionType, code: "_Code", imported: bool) -> tuple[str, ...]:
    """What it imports itself, and the submodules that it may reach as a package's attributes."""
    package = function.__globals__.get("__package__") or ""
    # The imports of an imported function are among those of its module.
    modules = [] if imported else [absolute(name, package) for name in code.imports]
    values = [*map(function.__globals__.get, code.reads), *(function.__defaults__ or ())]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            values.append(cell.cell_contents)
    for name in [*modules, *(each.__name__ for each in values if isinstance(each, ModuleType))]:
        modules += provenance.sources.submodules(name, code.attributes)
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


class _Code(NamedTuple):
    digest: bytes
    reads: tuple[str, ...]
    writes: frozenset[str]
    assigned_cells: frozenset[str]
    sets_attributes: bool
    imports: tuple[str, ...]
    attributes: frozenset[str]


def _read_code(code: CodeType) -> _Code:
    return _read_code_once(code, id(code))


@functools.lru_cache(maxsize=2048)
def _read_code_once(code: CodeType, _identity: int) -> _Code:
    """What code does, without its file or line numbers, and the globals that it touches."""
    touched: defaultdict[str, set[str]] = defaultdict(set)
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            level, members = (each.argval for each in instructions[index - 2 : index])
            name = "." * level + instruction.argval
            prefix = f"{name}." if instruction.argval else name
            touched["import"].update([name, *(prefix + member for member in members or ())])
        if effect := _EFFECTS.get(instruction.opname):
            touched[effect].add(instruction.argval)
    inner = [_read_code(each) for each in code.co_consts if isinstance(each, CodeType)]
    signature = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
    names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    body = (code.co_code, code.co_exceptiontable, code.co_consts, code.co_flags & ~_CO_NESTED)
    digest = _Walk().digest((signature, names, body))
    return _Code(
        digest,
        tuple(sorted(touched["read"].union(*(each.reads for each in inner)))),
        frozenset(touched["write"]).union(*(each.writes for each in inner)),
        frozenset(touched["cell"]).union(*(each.assigned_cells for each in inner)),
        bool(touched["attribute"]) or any(each.sets_attributes for each in inner),
        tuple(sorted(touched["import"].union(*(each.imports for each in inner)))),
        frozenset(code.co_names).union(*(each.attributes for each in inner)),
    )
