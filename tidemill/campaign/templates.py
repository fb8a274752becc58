"""Putting values into a command, so that each stays one word and is never taken for shell text."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from tidemill.config.text import quote

# "{{name}}" stands for "{name}", and "${name}" is the shell's.
_BRACES = re.compile(r"\{\{([^{}]*)\}\}|(?<!\$)\{([^{}]*)\}")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_SHELL_SYNTAX = re.compile(r"[\s|&;<>()`$]")
_QUOTING = re.compile(r"""\\.|\$\(|["'()]|(?<![^\s;])#|`|(?<!<)<<(?!<)""", re.DOTALL)
_ENDS = {"'": re.compile("'"), "#": re.compile("\n")}  # Nothing else counts inside these.
_BEFORE_A_SCRIPT = re.compile(
    rf"\b(?:(?:{'|'.join(_SHELLS)})\b[^;&|]*\s-[a-z]*c[a-z]*|eval)[\s-]+$"
)
_OUT_OF_REACH = "?"  # In place of a quotation mark, where no quoting is sure to hold.
_VARIABLE = "TIDEMILL_VALUE_"
_IN_QUOTES = {"": '"${{{}}}"', '"': "${{{}}}", "'": "'\"${{{}}}\"'"}


class Filled(NamedTuple):
    line: str | tuple[str, ...]
    variables: dict[str, str]  # By which a shell gets the values that it would take apart.
    text: str  # As one would type it.


class Template:
    """One word or path, with places for values."""

    def __init__(self, text: str, names: Collection[str]) -> None:
        self.texts, self.names, end = [""], list[str](), 0  # A name goes between each two texts.
        for found in _BRACES.finditer(text):
            escaped, name = found.groups()
            self.texts[-1] += text[end : found.start()]
            end = found.end()
            if name in names:
                self.texts.append("")
                self.names.append(name)
            else:
                is_escape = escaped is not None and (escaped in names or escaped.isidentifier())
                self.texts[-1] += f"{{{escaped}}}" if is_escape else found[0]
        self.texts[-1] += text[end:]

    def fill(self, values: Mapping[str, str]) -> str:
        return self.join(lambda place: values[self.names[place]])

    def join(self, value_at: Callable[[int], str]) -> str:
        if not self.names:
            return self.texts[0]
        return self.texts[0] + "".join(value_at(n) + text for n, text in enumerate(self.texts[1:]))


class CommandTemplate:
    """One word that holds shell syntax is a line for bash. So is the script of ``sh -c``."""

    def __init__(self, words: Sequence[str], names: Collection[str]) -> None:
        is_line = (
            len(words) == 1 and _SHELL_SYNTAX.search(words[0]) and not os.path.isfile(words[0])
        )
        self._is_line, self._script = bool(is_line), 0 if is_line else _place_of_script(words)
        self._words = [Template(word, names) for word in words]
        self.names = {name for word in self._words for name in word.names}
        self._quotes = [] if self._script is None else _open_quotes(self._words[self._script].texts)

    def fill(self, values: Mapping[str, str]) -> Filled:
        words, variables = [word.fill(values) for word in self._words], dict[str, str]()
        shown = words
        if self._script is not None and (script := self._words[self._script]).names:
            each = [values[name] for name in script.names]

            def safely(place: int) -> str:
                if shlex.quote(each[place]) == each[place]:
                    return each[place]
                if self._quotes[place] == _OUT_OF_REACH:
                    raise ValueError(
                        f"The value {quote(each[place])} could be taken apart in a here-document, "
                        "in backticks or by a second shell. Pass it as in --env VALUE={}, and "
                        'write "$VALUE" there.'
                    )
                variables[name := f"{_VARIABLE}{place + 1}"] = each[place]
                return _IN_QUOTES[self._quotes[place]].format(name)

            shown = words.copy()
            words[self._script] = script.join(safely)
            shown[self._script] = script.join(lambda n: _quoted(each[n], self._quotes[n]))
        if self._is_line:
            return Filled(words[0], variables, shown[0])
        return Filled(tuple(words), variables, shlex.join(shown))


def names_in(texts: Sequence[str]) -> list[str]:
    """What stands in braces. Some of it may be meant for a program, as in awk's ``{print $1}``."""
    found = (match[2] for text in texts for match in _BRACES.finditer(text))
    return list(dict.fromkeys(name for name in found if name is not None))


def check_names(texts: Sequence[str], columns: Sequence[str], source: str) -> None:
    unknown = (name for name in names_in(texts) if name not in columns)
    for name in (each for each in unknown if re.fullmatch(r"\w*", each)):
        raise ValueError(
            f"{source} has no column {quote(name)}. It has {', '.join(map(quote, columns))}. "
            f"If the braces are meant for the program, write {{{{{name}}}}}."
        )


def _place_of_script(words: Sequence[str]) -> int | None:
    is_in_shell = False
    for place, word in enumerate(words[:-1]):
        if is_in_shell and re.fullmatch(r"-[a-z]*c[a-z]*", word):
            return place + 1 + (words[place + 1] == "--" and place + 2 < len(words))
        is_in_shell |= os.path.basename(word) in _SHELLS
    return None


def _open_quotes(texts: Sequence[str]) -> list[str]:
    """The quotation mark, if any, inside which each place between these texts lies."""
    stack, quotes = [""], []  # Each command substitution begins afresh.
    script_depth, is_lost = 0, False  # That of a quoted script for another shell.
    for text in texts[:-1]:
        at = 0
        while found := _ENDS.get(stack[-1], _QUOTING).search(text, at):
            mark, at, inside = found[0], found.end(), stack[-1]
            if mark == "`" or (mark == "<<" and not inside):
                is_lost = True
            elif mark == "$(" or (mark == "(" and not inside):
                stack.append("")
            elif mark == ")" and not inside and stack[1:]:
                stack.pop()
            elif mark in ("'", '"', "#") and not inside:
                stack[-1] = mark
                if not script_depth and _BEFORE_A_SCRIPT.search(text, 0, found.start()):
                    script_depth = len(stack)
            elif mark in (inside, "\n"):
                stack[-1], script_depth = "", script_depth * (script_depth != len(stack))
        is_in_reach = not (is_lost or script_depth)
        quotes.append(stack[-1].strip("#") if is_in_reach else _OUT_OF_REACH)
    return quotes


def _quoted(value: str, inside: str) -> str:
    safe = shlex.quote(value)
    return value if safe == value else f"{inside}{safe}{inside}"
