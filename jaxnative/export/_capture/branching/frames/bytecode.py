"""What a function's bytecode tells about a frame that has stopped at one of its instructions."""

import bisect
import dis
import functools
import itertools
import re
from types import CodeType
from typing import NamedTuple

_JUMPS = frozenset({*dis.hasjrel, *dis.hasjabs})
_NEVER_GO_ON = ("RETURN_VALUE", "RETURN_CONST", "RAISE", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")
_END_A_STATEMENT = ("STORE_", "DELETE_", "RETURN_", "RAISE", "JUMP_BACKWARD")
_COLLECT = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_CLOSE = ("JUMP_BACKWARD", "EXTENDED_ARG", "END_FOR", "POP_TOP", "POP_ITER")
_JOIN_TEXT = ("FORMAT_", "CONVERT_VALUE", "BUILD_STRING", "BINARY_OP")
_SHOWS = re.compile(r"print|warn|check|assert|(\b|_)(log|logger|info|debug|error|write)(\b|_)")
# Python 3.11 counts a call's arguments as taken by PRECALL, but the CALL that follows takes them.
_TAKE_NOTHING = ("PRECALL", "KW_NAMES", "EXTENDED_ARG", "NOP", "NOT_TAKEN")
_GIVE_NOTHING = ("POP_", "STORE_")
_BIND = ("EXTENDED_ARG", "UNPACK_", "STORE_FAST", "STORE_DEREF")


class Stop(NamedTuple):
    """A place in a function.

    Attributes:
        offset: Of its instruction. A frame's own changes as Python specialises the code.
        statement: The number of the first instruction of its statement.
        dead: The variables that neither that statement nor any later one reads.
        counters: The variables of the ``for`` loops around it, which stand for their iterators.
            A comprehension has none, since it also holds what it has collected.
    """

    offset: int
    statement: int
    dead: frozenset[str]
    counters: tuple[str, ...]


@functools.lru_cache(maxsize=1024)
def stop_at(code: CodeType, offset: int) -> Stop:
    instructions = list(dis.get_instructions(code))
    index = _number(instructions, offset)
    index += instructions[index].opname == "PRECALL"
    start = _start_of_statement(instructions, index)
    read = (name for each in instructions[max(start - 1, 0) : index] for name in _reads(each))
    live = {*_live_variables(code)[index], *read, *code.co_cellvars}
    dead = frozenset(() if "locals" in code.co_names else code.co_varnames) - live
    counters = []
    for number, each in enumerate(instructions[:index]):
        if each.opname == "FOR_ITER" and offset < each.argval and code.co_name != "<genexpr>":
            body = instructions[number + 1 : _number(instructions, each.argval)]
            if not _collects(body):
                binding = itertools.takewhile(lambda x: x.opname.startswith(_BIND), body)
                counters += [name for x in binding for name in _writes(x)]
    return Stop(instructions[index].offset, start, dead, tuple(counters))


def is_only_test_between(code: CodeType, offset: int, later: int) -> bool:
    """Whether the code goes straight from one condition to ``later``, as a failed assert does."""
    between = (each for each in dis.get_instructions(code) if offset <= each.offset <= later)
    return sum(each.opcode in _JUMPS for each in between) == 1


def is_raise(code: CodeType, offset: int) -> bool:
    return dis.opname[code.co_code[offset]] == "RAISE_VARARGS"


@functools.lru_cache(maxsize=1024)
def is_only_shown(code: CodeType, offset: int) -> bool:
    """Whether the text from this instruction goes only to calls such as ``print``.

    Those are the calls whose result is raised, or is dropped and whose name suggests a message.
    The text may first be joined to other text, or kept in a variable.
    """
    instructions = list(dis.get_instructions(code))

    def is_shown_after(index: int, seen: frozenset[str]) -> bool:
        index = _consumer(instructions, index)
        each = instructions[index]
        if each.opname.startswith(_JOIN_TEXT):
            return is_shown_after(index, seen)
        if each.opname == "STORE_FAST" and each.argval not in code.co_cellvars:
            reads = (n for n, x in enumerate(instructions) if each.argval in _reads(x))
            later = seen | {each.argval}
            return each.argval in seen or all(is_shown_after(n, later) for n in reads)
        after = instructions[index + each.opname.startswith("CALL")].opname
        statement = instructions[_start_of_statement(instructions, index) : index]
        names = (x.argval for x in statement if x.opcode in dis.hasname)
        return after == "RAISE_VARARGS" or (after == "POP_TOP" and any(map(_SHOWS.search, names)))

    index = _number(instructions, offset)
    return is_shown_after(index + (instructions[index].opname == "PRECALL"), frozenset())


def _consumer(instructions: list[dis.Instruction], index: int) -> int:
    """The instruction that takes the value which the one at ``index`` has put on the stack."""
    above = 0
    while True:
        each = instructions[index := index + 1]
        effect = dis.stack_effect(each.opcode, each.arg, jump=False)
        above += effect
        if each.opname.startswith(_TAKE_NOTHING):
            continue
        if each.opname == "JUMP_FORWARD":
            index = _number(instructions, each.argval) - 1
        elif above < 0 or (above == 0 and not each.opname.startswith(_GIVE_NOTHING)):
            return index


def _number(instructions: list[dis.Instruction], offset: int) -> int:
    return bisect.bisect_right(instructions, offset, key=lambda each: each.offset) - 1


def _start_of_statement(instructions: list[dis.Instruction], index: int) -> int:
    while index and not _ends_statement(instructions, index - 1):
        index -= 1
    return index


def _ends_statement(instructions: list[dis.Instruction], index: int) -> bool:
    name = instructions[index].opname
    is_call = name == "POP_TOP" and instructions[index - 1].opname.startswith("CALL")
    return is_call or name.startswith(_END_A_STATEMENT)


def _collects(body: list[dis.Instruction]) -> bool:
    """Whether it is the loop of a comprehension, which from Python 3.12 on has no frame."""
    names = (each.opname for each in reversed(body))
    return next((name for name in names if not name.startswith(_CLOSE)), "") in _COLLECT


def _names(instruction: dis.Instruction) -> tuple[str, ...]:
    """From Python 3.13 on, one instruction may stand for two."""
    names = instruction.argval
    return names if isinstance(names, tuple) else (names,)


def _reads(instruction: dis.Instruction) -> tuple[str, ...]:
    if "LOAD_FAST" not in instruction.opname:
        return ()
    return _names(instruction)[instruction.opname.startswith("STORE") :]


def _writes(instruction: dis.Instruction) -> tuple[str, ...]:
    if not instruction.opname.startswith(("STORE_FAST", "STORE_DEREF")):
        return ()
    return _names(instruction)[: instruction.opname.count("STORE")]


@functools.lru_cache(maxsize=256)
def _live_variables(code: CodeType) -> list[frozenset[str]]:
    """Before each instruction, those that may be read before they are assigned again."""
    instructions = list(dis.get_instructions(code))
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    successors = []
    for index, each in enumerate(instructions):
        targets = [x.target for x in handlers if x.start <= each.offset < x.end]
        targets += [each.argval] if each.opcode in _JUMPS else []
        goes_on = index + 1 < len(instructions) and not each.opname.startswith(_NEVER_GO_ON)
        successors.append([_number(instructions, x) for x in targets] + [index + 1] * goes_on)
    live: list[frozenset[str]] = [frozenset()] * len(instructions)
    before = None
    while live != before:
        before = list(live)
        for index, each in reversed(list(enumerate(instructions))):
            later = frozenset().union(*(live[x] for x in successors[index]))
            live[index] = later.difference(_writes(each)).union(_reads(each))
    return live
