"""What a function's code reads, writes and imports, together with the code nested in it."""

import contextlib
import dis
import functools
from collections import defaultdict
from collections.abc import Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple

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
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_METHODS_OF_FUTURES = frozenset(
    {"result", "exception", "done", "cancel", "cancelled", "add_done_callback", "release", "retry"}
)
_ATTRIBUTES_OF_FUTURES = frozenset({"key", "status", "type", "client", "traceback", "explain"})
_TAKERS_OF_FUTURES = frozenset({"gather", "wait", "as_completed"})


class Effects(NamedTuple):
    reads: frozenset[str]  # Globals.
    handles: frozenset[str]  # Those that it does more with than call.
    writes: frozenset[str]
    assigned_cells: frozenset[str]
    imports: frozenset[str]
    imports_by_name: frozenset[str]  # Texts that it may give to ``import_module``.
    names: frozenset[str]  # Of all the globals and attributes that it uses.
    sets_attributes: bool
    changes_classes: bool  # It sets attributes of what is probably a class, or assigns globals.
    foreign_attributes: frozenset[str]  # Those that it sets on anything else but ``self``.
    asked: frozenset[str]  # Globals and cells on which it uses a future's attributes.
    takes_futures: bool  # It treats something else as a future.


def captured(function: FunctionType) -> dict[str, Any]:
    """The globals that it reads, and its closure."""
    space, reads = function.__globals__, effects_of(function.__code__).reads
    variables = {name: space[name] for name in reads if name in space}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            variables[name] = cell.cell_contents
    return variables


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
        elif effect == "attribute":
            touched[_owner_of_attribute(instructions, index, code)].add(instruction.argval)
        elif use := _use_of_future(instruction, instructions[index - 1]):
            touched[use].add(instructions[index - 1].argval if use == "asked" else "")
        if effect:
            touched[effect].add(instruction.argval)
    names = frozenset(code.co_names)
    texts = {each for each in code.co_consts if isinstance(each, str)}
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
        changes_classes=bool(
            touched["of a class"] or touched["write"] or names & {"setattr", "delattr", "exec"}
        ),
        foreign_attributes=frozenset(touched["of another"]),
        asked=frozenset(touched["asked"]),
        takes_futures=bool(
            touched["taken"]
            or names & _TAKERS_OF_FUTURES
            or texts & _METHODS_OF_FUTURES
            or touched["asked"].intersection(code.co_cellvars)
        ),
    )
    inner = (effects_of(each) for each in code.co_consts if isinstance(each, CodeType))
    return functools.reduce(_union, inner, own)


def _union(one: Effects, other: Effects) -> Effects:
    return Effects._make(a | b for a, b in zip(one, other, strict=True))  # type: ignore[operator]


def _is_only_called(load: dis.Instruction, following: dis.Instruction) -> bool:
    prepares_a_call = load.opname == "LOAD_GLOBAL" and bool((load.arg or 0) & 1)
    return prepares_a_call and following.opname not in _ATTRIBUTE_LOADS


def _owner_of_attribute(instructions: Sequence[dis.Instruction], at: int, code: CodeType) -> str:
    """Whose attribute an instruction sets."""
    load = instructions[at - 1]
    if load.opname == "SWAP":  # As in ``a.n += 1``, which loads ``a``, copies it and gets ``n``.
        name = instructions[at].argval
        earlier = zip(instructions, instructions[1:], instructions[2:at], strict=False)
        loads = [a for a, b, c in earlier if b.opname == "COPY" and c.argval == name]
        load = loads[-1] if loads else load
    # From Python 3.13, one instruction may load two variables.
    name = load.argval[-1] if isinstance(load.argval, tuple) and load.argval else load.argval
    if name == "self":
        return "of itself"
    is_a_type = load.opname == "CALL" and "type" in code.co_names
    if load.opname in _VARIABLE_LOADS or name in ("cls", "__class__") or is_a_type:
        return "of a class"
    return "of another"


def _use_of_future(instruction: dis.Instruction, before: dis.Instruction) -> str:
    is_of_variable = before.opname in _VARIABLE_LOADS
    name = instruction.argval if instruction.opname in _ATTRIBUTE_LOADS else ""
    if name in _METHODS_OF_FUTURES or instruction.opname == "GET_AWAITABLE":
        return "asked" if is_of_variable else "taken"
    return "asked" if is_of_variable and name in _ATTRIBUTES_OF_FUTURES else ""
