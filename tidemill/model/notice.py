"""How long before the end of its job a command is signalled."""

_SHARE_OF_JOB, _LONGEST_USUAL_SECONDS = 0.1, 300.0
_MOST_OF_JOB = 0.5


def notice_for(asked: float | None, grace: float, life: float) -> float:
    """``asked`` is None unless it is restartable, and zero if it leaves the choice to us."""
    if asked == 0:
        asked = max(grace, min(_SHARE_OF_JOB * life, _LONGEST_USUAL_SECONDS))
    return min(grace if asked is None else asked, _MOST_OF_JOB * life)
