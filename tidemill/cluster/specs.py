"""Specifications: a class and its options, from which a scheduler or a job is built."""

import importlib
from collections.abc import Mapping
from typing import Any

from tidemill.cluster.core.plan import JobShape, Spec, worker_names
from tidemill.model.shape import WorkerShape


def class_of(spec: Spec) -> Any:
    if not isinstance(spec, Mapping) or "cls" not in spec:
        raise TypeError(f"A specification is {{'cls': ..., 'options': {{...}}}}, not {spec!r}.")
    cls = spec["cls"]
    if isinstance(cls, str):
        module, _, name = cls.rpartition(".")
        return getattr(importlib.import_module(module), name)
    return cls


def shape_of(spec: Spec) -> WorkerShape | None:
    """What each worker of such a job will be like, if its class can say."""
    describe = getattr(class_of(spec), "_shape_of", None)
    return None if describe is None else describe(spec.get("options", {}))


def describe_job(spec: Spec) -> JobShape:
    try:
        shape = shape_of(spec)
    except Exception:  # Starting the job will report the bad class or option.
        shape = None
    return JobShape(shape, len(worker_names("", spec)) * (shape.nthreads if shape else 1))
