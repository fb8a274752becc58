"""What tells one call of a function from all others."""

import marshal
import os
from typing import Any, NamedTuple

from tidemill.client.fingerprint.aliasing import NO_MUTABLES
from tidemill.client.fingerprint.fingerprint import ATOMS, CANONICAL, Fingerprint, fingerprint
from tidemill.client.future import Future
from tidemill.client.submission.callees import Callee
from tidemill.client.submission.options import ranks_in_options

_NOTHING = Fingerprint(b"")


def fingerprint_of(values: tuple[Any, ...], are_atoms: bool = False) -> Fingerprint:
    if are_atoms:
        return Fingerprint(marshal.dumps(values, CANONICAL))
    try:
        return fingerprint(values, b"#")
    except Exception:  # Then this call is like no other; pickling will say more.
        return Fingerprint(os.urandom(16))


class Identity(NamedTuple):
    digest: bytes
    modules: frozenset[str]  # Those of its positional arguments.
    # Only what is pickled together can have mutable objects in common. So these go with them.
    joins_function: bool
    joins_keywords: bool


class Calls:
    """What one or many calls have in common: their function and their keywords."""

    __slots__ = (
        "are_atoms",
        "callee",
        "digest",
        "function",
        "is_bulky",
        "is_pure",
        "keywords",
        "of_function",
        "of_keywords",
        "ranks",
        "stored_keywords",
    )

    def __init__(
        self,
        function: Any,
        prepared: tuple[Callee, Fingerprint],
        kwargs: dict[str, Any],
        is_pure: bool,
        options: tuple[Any, ...],
    ) -> None:
        self.function, self.keywords, self.is_pure = function, kwargs or None, is_pure
        self.callee, self.of_function = prepared
        self.stored_keywords: Future | None = None
        self.is_bulky = False  # The keywords are too large to go with each call.
        self.are_atoms, self.of_keywords = True, _NOTHING
        self.digest = self.of_function.digest
        self.ranks = ranks_in_options(options) if options else 0
        if self.ranks:  # Its result is a list of that length.
            self.digest += b"ranks%d" % self.ranks
        if kwargs:
            self.are_atoms = ATOMS.issuperset(map(type, kwargs.values()))
            if is_pure or (not self.are_atoms and self.of_function.mutables is not NO_MUTABLES):
                self._fingerprint_keywords(kwargs)

    def share_keywords(self, stored: Future, is_bulky: bool) -> None:
        self.stored_keywords, self.is_bulky, self.are_atoms = stored, is_bulky, False
        if self.of_keywords is _NOTHING and self.keywords:
            self._fingerprint_keywords(self.keywords)

    def identify(self, args: tuple[Any, ...], are_atoms: bool) -> Identity:
        function, keywords = self.of_function.mutables, self.of_keywords.mutables
        may_overlap = (
            function is not NO_MUTABLES or keywords is not NO_MUTABLES or self.of_function.variables
        )
        own = fingerprint_of(args, are_atoms) if self.is_pure or may_overlap else _NOTHING
        digest, joins_function, joins_keywords = self.digest + own.digest, False, False
        can_join = not (self.callee.is_bulky or self.ranks)
        if may_overlap:
            joins_keywords = not self.is_bulky and (
                keywords.overlap(own.mutables) or (can_join and keywords.overlap(function))
            )
            joins_function = can_join and (
                function.overlap(own.mutables) or (joins_keywords and function.overlap(keywords))
            )
        if self.is_pure and (joins_function or joins_keywords):
            together = (joins_function and self.function, args, joins_keywords and self.keywords)
            digest += fingerprint_of(together).digest
        if can_join and not joins_function and (own.reads or own.variables):
            # Which globals they share follows from their code, which the digest covers.
            ours = self.of_function
            joins_function = bool(ours.variables & own.reads or own.variables & ours.reads)
        return Identity(digest, own.modules, joins_function, joins_keywords)

    @property
    def modules(self) -> frozenset[str]:
        return self.of_function.modules | self.of_keywords.modules

    def _fingerprint_keywords(self, kwargs: dict[str, Any]) -> None:
        names = list(kwargs) if self.callee.sees_keyword_order else sorted(kwargs)
        self.of_keywords = fingerprint_of((*names, *map(kwargs.get, names)), self.are_atoms)
        self.digest += self.of_keywords.digest
