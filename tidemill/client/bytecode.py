"""What a function's code reads, writes and imports, together with the code nested in it."""

import dis
import functools
from collections import defaultdict
from types import CodeType
from typing import NamedTuple

_EFFECTS = {
    "LOAD_GLOBAL": "read",
    "LOAD_NAME": "read",
    "STORE_GLOBAL": "write",
    "DELETE_GLOBAL": "write",
    "STORE_DEREF": "cell",
    "DELETE_DEREF": "cell",
    "STORE_ATTR": "attribute",
    "DELETE_ATTR": "attribute",
}
# With these, code can change things that no instruction names.
_REFLECTION = frozenset(
    {"globals", "vars", "exec", "eval", "setattr", "delattr", "__setattr__", "__delattr__"}
    | {"__dict__", "__globals__", "__closure__", "f_globals", "f_locals"}
)
_IMPORTERS = frozenset({"import_module", "__import__"})
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class Effects(NamedTuple):
    reads: frozenset[str]  # Globals.
    handles: frozenset[str]  # Those that it does more with than call.
    writes: frozenset[str]
    assigned_cells: frozenset[str]
    imports: frozenset[str]
    imports_by_name: frozenset[str]  # Texts that it may give to ``import_module``.
    names: frozenset[str]  # Of all the globals and attributes that it uses.
    sets_attributes: bool
    may_change_classes: bool  # It sets attributes of something other than ``self``.


def effects_of(code: CodeType) -> Effects:
    return _effects_once(code, id(code))


@functools.lru_cache(maxsize=2048)
def _effects_once(code: CodeType, _identity: int) -> Effects:
    touched: defaultdict[str, set[str]] = defaultdict(set)
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        effect = _EFFECTS.get(instruction.opname)
        if instruction.opname == "IMPORT_NAME":
            level, members = (each.argval for each in instructions[index - 2 : index])
            name = "." * level + instruction.argval
            prefix = f"{name}." if instruction.argval else name
            touched["import"].update([name, *(prefix + member for member in members or ())])
        elif effect == "read" and not _is_only_called(instruction, instructions[index + 1]):
            touched["handle"].add(instruction.argval)
        elif effect == "attribute" and not _loads_self(instructions[index - 1]):
            touched["foreign attribute"].add(instruction.argval)
        if effect:
            touched[effect].add(instruction.argval)
    names = frozenset(code.co_names)
    texts = (each for each in code.co_consts if isinstance(each, str))
    reflection = names & _REFLECTION
    own = Effects(
        reads=frozenset(touched["read"]),
        handles=frozenset(touched["handle"]),
        writes=frozenset(touched["write"]),
        assigned_cells=frozenset(touched["cell"]),
        imports=frozenset(touched["import"]),
        imports_by_name=frozenset(texts if names & _IMPORTERS else ()),
        names=names,
        sets_attributes=bool(touched["attribute"] or reflection),
        # A frozen dataclass is built with ``object.__setattr__``, which refuses classes.
        may_change_classes=bool(
            touched["foreign attribute"] or reflection - {"__setattr__", "__delattr__"}
        ),
    )
    inner = (effects_of(each) for each in code.co_consts if isinstance(each, CodeType))
    return functools.reduce(_union, inner, own)


def _union(one: Effects, other: Effects) -> Effects:
    return Effects._make(a | b for a, b in zip(one, other, strict=True))  # type: ignore[operator]


def _is_only_called(load: dis.Instruction, following: dis.Instruction) -> bool:
    prepares_a_call = load.opname == "LOAD_GLOBAL" and bool((load.arg or 0) & 1)
    return prepares_a_call and following.opname not in _ATTRIBUTE_LOADS


def _loads_self(instruction: dis.Instruction) -> bool:
    """From Python 3.13, one instruction may load two variables."""
    loaded = instruction.argval
    last = loaded[-1] if isinstance(loaded, tuple) and loaded else loaded
    return "LOAD_FAST" in instruction.opname and last == "self"
