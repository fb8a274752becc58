"""Replacing a file in one step, so that a reader or a crash never meets half of it."""

import os
from pathlib import Path


def replace_text(path: Path, text: str, *, sync: bool = False) -> None:
    """With ``sync``, the text is on the disk before it has the file's name."""
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}.new")
    try:
        with open(draft, "w", encoding="utf-8") as file:
            file.write(text)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
