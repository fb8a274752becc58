"""Specifications: a class and its options, from which a scheduler or a job is built."""

import importlib
from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

from tidemill.adaptive.pools import MAIN
from tidemill.model.shape import WorkerShape

Spec: TypeAlias = dict[str, Any]


def class_of(spec: Spec) -> Any:
    if not isinstance(spec, Mapping) or "cls" not in spec:
        raise TypeError(f"A specification is {{'cls': ..., 'options': {{...}}}}, not {spec!r}.")
    cls = spec["cls"]
    if isinstance(cls, str):
        module, _, name = cls.rpartition(".")
        return getattr(importlib.import_module(module), name)
    return cls


def worker_names(job: Hashable, spec: Spec) -> tuple[Hashable, ...]:
    """A job is one worker under the job's name, unless "group" lists suffixes for several."""
    if "group" in spec:
        return tuple(f"{job}{suffix}" for suffix in spec["group"])
    return (job,)


def pool_of(spec: Spec) -> str:
    return str(spec.get("pool", MAIN))


def shape_of(spec: Spec) -> WorkerShape | None:
    """What each worker of such a job will be like, if its class can say."""
    describe = getattr(class_of(spec), "_shape_of", None)
    return None if describe is None else describe(spec.get("options", {}))
