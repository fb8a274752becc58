"""Telling from a batch system's words what became of a submission."""

import re
from collections.abc import Sequence
from typing import TypeAlias

from tidemill.cluster.core.job_status import (
    DeferredInDoubt,
    JobDeferred,
    JobRefused,
    TooMany,
    Uncertain,
)

Faults: TypeAlias = Sequence[tuple[re.Pattern[str], type[Exception]]]
NOTHING = r"(?!)"  # A pattern that is found in no text.


def by_words(
    *, too_many: str, passing: str, refusal: str, cut_off: str, no_job: str = NOTHING
) -> Faults:
    """Each is a pattern, and the first that is found counts."""
    kinds = (TooMany, JobDeferred, JobRefused, Uncertain, DeferredInDoubt)
    patterns = (too_many, passing, refusal, cut_off, no_job)
    return [(re.compile(each, re.I), kind) for each, kind in zip(patterns, kinds, strict=True)]
