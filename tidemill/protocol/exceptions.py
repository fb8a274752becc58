"""An exception as bytes, part by part, so that a part which cannot travel costs only itself.

Pickle would call the class with ``args``, which goes wrong for most constructors, and would leave
out slots, causes and tracebacks. Here the class is not called unless it has a ``__reduce__``.
"""

import contextlib
import io
import pickle
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tidemill.protocol.pickling import PROTOCOL, SCALARS, Pickler

LONGEST_TEXT = 16_000
_MOST_BYTES = 64 * 2**20
_DEEPEST_TRACEBACK = 100
_LONGEST_PROBLEM = 300
_BUILT_IN = "builtins"
_LEFT_OUT = (AttributeError, "obj")  # It may be anything, and pickle leaves it out too.
_OWN = vars(BaseException)  # Descriptors that a subclass's properties and __setattr__ cannot hide.


class Placeholder:
    """Stands for a value that could not travel, and prints as that did."""

    def __init__(self, as_repr: str, as_str: str) -> None:
        self._as_repr, self._as_str = as_repr, as_str

    def __repr__(self) -> str:
        return self._as_repr

    def __str__(self) -> str:
        return self._as_str


class _Part(NamedTuple):
    pickled: bytes  # Empty if none of it could be pickled.
    problem: str = ""  # Why some or all of it is missing.
    texts: tuple[str, str] = ("...", "...")


class _Record(NamedTuple):
    """One exception. Its values are numbers of parts, and its links numbers of records."""

    name: tuple[str, str]
    text: str | None
    classes: list[int]  # Its own, and then those to fall back on.
    recipe: int | None  # The whole of it, as its own ``__reduce__`` has it.
    group: tuple[str, list[int]] | None
    args: list[int]
    fields: dict[str, int]
    attributes: dict[str, int]
    trace: int
    links: dict[str, int]


def dump_exception(error: BaseException) -> bytes:
    return _Writer().write(error)


def load_exception(data: bytes) -> BaseException:
    return _Reader(*pickle.loads(data)).read()


def text_of(value: object, show: Callable[[object], str] = str) -> str | None:
    """None if the value's own code fails to describe it."""
    try:
        return show(value)[:LONGEST_TEXT]
    except BaseException:
        return None


def _describe(problem: BaseException) -> str:
    return f"{type(problem).__name__}: {text_of(problem)}"[:_LONGEST_PROBLEM]


def _texts(value: object) -> tuple[str, str]:
    as_repr = text_of(value, repr) or object.__repr__(value)
    return as_repr, text_of(value) or as_repr


def _fields(cls: type) -> Iterator[tuple[str, Any]]:
    """The descriptors of what is kept outside ``__dict__``: slots, ``errno`` and the like."""
    for base in cls.__mro__:
        for name, member in vars(base).items():
            is_field = isinstance(member, types.MemberDescriptorType)
            if base is OSError and name == "characters_written":
                is_field = True
            if is_field and base is not BaseExceptionGroup and (base, name) != _LEFT_OUT:
                yield name, member


def _has_recipe(cls: type) -> bool:
    methods = ("__reduce__", "__reduce_ex__")
    return any(
        base.__module__ != _BUILT_IN and any(name in vars(base) for name in methods)
        for base in cls.__mro__
    )


def _innermost_frames(trace: types.TracebackType) -> types.TracebackType:
    """Pickling recurses once for each frame, which a RecursionError's traceback would not allow."""
    links = [trace]
    while links[-1].tb_next is not None:
        links.append(links[-1].tb_next)
    return links[-_DEEPEST_TRACEBACK:][0]


class _PartPickler(Pickler):
    def __init__(self, file: io.BytesIO, writer: "_Writer", whole: object) -> None:
        super().__init__(file, PROTOCOL)
        self._writer, self._whole = writer, whole

    def persistent_id(self, obj: Any) -> int | None:
        is_link = issubclass(type(obj), BaseException) and obj is not self._whole
        return self._writer.link(obj) if is_link else None

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is types.TracebackType:
            from tblib import pickling_support

            return pickling_support.pickle_traceback(_innermost_frames(obj))
        if obj is self._whole:  # Not by a reducer that tblib may have installed for the process.
            return obj.__reduce_ex__(PROTOCOL)
        return super().reducer_override(obj)


class _LenientPickler(_PartPickler):
    """Replaces whatever refuses to be pickled, however deep it lies."""

    def reducer_override(self, obj: Any) -> Any:
        reduced = super().reducer_override(obj)
        if reduced is not NotImplemented or isinstance(obj, (type, types.FunctionType)):
            return reduced
        if not hasattr(type(obj), "__del__"):  # Half of such an object would fail as it goes.
            with contextlib.suppress(Exception):
                reduce = self.dispatch_table.get(type(obj))
                return reduce(obj) if reduce else obj.__reduce_ex__(PROTOCOL)
        return Placeholder, _texts(obj)


class _Writer:
    def __init__(self) -> None:
        self._errors: list[BaseException] = []
        self._parts: list[_Part] = []
        self._links: dict[int, int] = {}
        self._seen: dict[int, tuple[int, object]] = {}  # Holds the values, so ids stay theirs.
        self._room = _MOST_BYTES

    def write(self, error: BaseException) -> bytes:
        self.link(error)
        records = [self._record(each) for each in self._errors]  # Which grows meanwhile.
        return pickle.dumps((records, self._parts), PROTOCOL)

    def link(self, error: BaseException) -> int:
        if id(error) not in self._links:
            self._links[id(error)] = len(self._errors)
            self._errors.append(error)
        return self._links[id(error)]

    def _record(self, error: BaseException) -> _Record:
        cls, fields, group = type(error), {}, None

        def own(name: str, base: type = BaseException) -> Any:
            return vars(base)[name].__get__(error)

        classes = []
        for base in (each for each in cls.__mro__ if issubclass(each, BaseException)):
            classes.append(self._part(base))
            if base.__module__ == _BUILT_IN:
                break
        trace = self._part(own("__traceback__"))
        for name, member in _fields(cls):
            with contextlib.suppress(AttributeError):
                value = member.__get__(error)
                # C code tells a field that is not set from one that is None.
                if value is not None or member.__objclass__.__module__ != _BUILT_IN:
                    fields[name] = self._part(value)
        if isinstance(error, BaseExceptionGroup):
            members = own("exceptions", BaseExceptionGroup)
            group = (own("message", BaseExceptionGroup), [*map(self.link, members)])
        links = {name: own(name) for name in ("__cause__", "__context__")}
        return _Record(
            (str(cls.__module__), cls.__qualname__),
            text_of(error),
            classes,
            self._add(self._pickle(error, whole=error)) if _has_recipe(cls) else None,
            group,
            [*map(self._part, own("args"))],
            fields,
            {str(name): self._part(value) for name, value in own("__dict__").copy().items()},
            trace,
            {name: self.link(each) for name, each in links.items() if each is not None},
        )

    def _part(self, value: object) -> int:
        if id(value) not in self._seen:
            self._seen[id(value)] = (self._add(self._pickle(value)), value)
        return self._seen[id(value)][0]

    def _add(self, part: _Part) -> int:
        self._room -= len(part.pickled)
        self._parts.append(part)
        return len(self._parts) - 1

    def _pickle(self, value: object, whole: object = NotImplemented) -> _Part:
        if type(value) in SCALARS or (type(value) is str and len(value) <= LONGEST_TEXT):
            return _Part(pickle.dumps(value, PROTOCOL))
        problem = ""
        for pickler in (_PartPickler, _LenientPickler)[: 1 if value is whole else 2]:
            try:
                pickler(file := io.BytesIO(), self, whole).dump(value)
            except BaseException as error:
                problem = problem or _describe(error)
                continue
            if file.tell() <= self._room:
                return _Part(file.getvalue(), problem, _texts(value))
            problem = f"it takes {file.tell()} bytes, and an exception may take {_MOST_BYTES}"
            break
        return _Part(b"", problem, _texts(value))


class _PartUnpickler(pickle.Unpickler):
    follow: Callable[[int], BaseException]

    def persistent_load(self, pid: Any) -> BaseException:
        return self.follow(pid)


class _Reader:
    def __init__(self, records: list[_Record], parts: list[_Part]) -> None:
        self._records, self._parts = records, parts
        self._errors: dict[int, BaseException] = {}
        self._values: dict[int, tuple[Any, str]] = {}
        self._recipes_tried: set[int] = set()
        self._unfilled: dict[int, bool] = {}  # With whether to overwrite what a recipe has set.

    def read(self) -> BaseException:
        errors = [self._error(number) for number in range(len(self._records))]
        for error, record in zip(errors, self._records, strict=True):
            hides_context = _OWN["__suppress_context__"].__get__(error)  # A cause would set it.
            for name, number in record.links.items():
                _OWN[name].__set__(error, errors[number])
            _OWN["__suppress_context__"].__set__(error, hides_context)
            if isinstance(trace := self._value(record.trace)[0], types.TracebackType):
                BaseException.with_traceback(error, trace)
        return errors[0]

    def _value(self, number: int) -> tuple[Any, str]:
        """A part, and what went wrong with it."""
        if number not in self._values:
            pickled, problem, texts = self._parts[number]
            value, problem = Placeholder(*texts), problem and f"could not be pickled ({problem})"
            if pickled:
                unpickler = _PartUnpickler(io.BytesIO(pickled))
                unpickler.follow = self._error
                try:
                    value = unpickler.load()
                except (Exception, SystemExit) as error:
                    problem = problem or f"could not be unpickled ({_describe(error)})"
            self._values[number] = (value, problem)
        return self._values[number]

    def _error(self, number: int) -> BaseException:
        error, record = self._shell(number), self._records[number]
        if number in self._unfilled:
            overwrite = self._unfilled.pop(number)
            if self._fill(error, record, overwrite) and record.text and text_of(error) is None:
                with contextlib.suppress(TypeError):  # Its __str__ needs what is missing.
                    object.__setattr__(error, "__class__", _stand_in(type(error), record))
        return error

    def _shell(self, number: int) -> BaseException:
        """The exception, perhaps still without its contents, which may lead back to it."""
        record = self._records[number]
        if record.recipe is not None and number not in self._recipes_tried:
            self._recipes_tried.add(number)
            made, cls = self._value(record.recipe)[0], self._value(record.classes[0])[0]
            bases = getattr(cls, "__mro__", ())[1:]  # An inherited recipe may name one of these.
            if isinstance(made, BaseException) and type(made) not in bases:
                self._errors[number] = made
                self._unfilled[number] = type(made) is cls and text_of(made) != record.text
        if number not in self._errors:
            self._errors[number], self._unfilled[number] = self._blank(record), True
        return self._errors[number]

    def _blank(self, record: _Record) -> BaseException:
        """An instance for which none of its class's own code has run."""
        group = (record.group[0], [*map(self._shell, record.group[1])]) if record.group else ()
        for number in record.classes:
            cls = self._value(number)[0]
            if isinstance(cls, type) and issubclass(cls, BaseException):
                with contextlib.suppress(Exception):
                    is_own = number == record.classes[0]
                    return _instantiate(cls if is_own else _stand_in(cls, record), group)
        raise pickle.UnpicklingError("None of its classes could be rebuilt.")

    def _fill(self, error: BaseException, record: _Record, overwrite: bool) -> bool:
        """Returns whether anything is missing."""
        notes: list[str] = []
        if overwrite and type(error) is not (own := self._value(record.classes[0]))[0]:
            why = own[1] or "could not be rebuilt"
            notes.append(f"Its class {why}, so this is another of the same name.")

        def take(number: int, label: str) -> Any:
            value, problem = self._value(number)
            if problem:
                notes.append(f"Its {label} {problem}, so a placeholder stands for what is missing.")
            return value

        attributes = _OWN["__dict__"].__get__(error)
        if overwrite:
            args = tuple(take(each, f"argument {place}") for place, each in enumerate(record.args))
            _OWN["args"].__set__(error, args)
        for name, member in _fields(type(error)):
            if name in record.fields and (overwrite or not self._value(record.fields[name])[1]):
                with contextlib.suppress(AttributeError, TypeError):  # C code may forbid it.
                    member.__set__(error, take(record.fields[name], f"field {name!r}"))
        for name, number in record.attributes.items():
            if overwrite or (name not in attributes and not self._value(number)[1]):
                attributes[name] = take(number, f"attribute {name!r}")
        for note in notes:
            add_note(error, note)
        return bool(notes)


def _instantiate(cls: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    for base in cls.__mro__:
        if isinstance(new := vars(base).get("__new__"), types.BuiltinFunctionType):
            with contextlib.suppress(TypeError):  # Only the base that lays it out may make it.
                error: BaseException = new(cls, *arguments)
                return error
    raise TypeError(f"{cls.__name__} cannot be made without its constructor.")


def _stand_in(base: type[BaseException], record: _Record) -> type[BaseException]:
    """A subclass with the name and text of the original."""
    (module, name), text = record.name, record.text or ""
    members = {"__module__": module, "__qualname__": name, "__str__": lambda _: text}
    return type(name.rpartition(".")[2], (base,), {**members, "__slots__": ()})


def add_note(error: BaseException, note: str) -> None:
    """Not the method, which a frozen dataclass refuses."""
    attributes = _OWN["__dict__"].__get__(error)
    earlier = attributes.get("__notes__")
    attributes["__notes__"] = [*(earlier if isinstance(earlier, (list, tuple)) else ()), note]
