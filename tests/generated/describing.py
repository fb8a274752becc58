"""Text that differs for any two values that a program could tell apart."""

import hashlib

_LONGEST = 200


def describe(value):
    """Mutable objects are numbered, so that cycles and sharing show. Futures are waited for."""
    return _describe(value, {})


def _describe(value, seen):
    name = type(value).__name__
    if isinstance(value, str) and value.isprintable():
        return _brief(f"<{value}>")  # Descriptions are described again, and quotes would multiply.
    if value is None or isinstance(value, (int, float, complex, str, bytes)):
        return _brief(repr(value))
    if name == "Future":
        return f"Future({describe(value.result())})"
    if isinstance(value, (set, frozenset)):
        return _brief(f"{name}({', '.join(sorted(map(describe, value)))})")
    if not isinstance(value, tuple):
        if id(value) in seen:
            return f"#{seen[id(value)][0]}"
        seen[id(value)] = (len(seen), value)
    if name == "ndarray":
        parts = [str(value.dtype), value.shape, _digest(value.tobytes())]
    elif isinstance(value, BaseException):
        fields = {key: each for key, each in vars(value).items() if not key.startswith("_")}
        parts = [str(value), *sorted(fields.items()), value.__cause__]
    elif isinstance(value, (list, tuple)):
        parts = value
    else:
        parts = (value if isinstance(value, dict) else vars(value)).items()
    return _brief(f"{name}({', '.join(_describe(each, seen) for each in parts)})")


def _brief(text):
    if len(text) <= _LONGEST:
        return text
    return f"{text[: _LONGEST // 2]}...{_digest(text.encode())}"


def _digest(data):
    return hashlib.md5(data).hexdigest()[:12]
