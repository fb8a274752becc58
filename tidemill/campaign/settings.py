"""How a campaign was started, so that it can be started again with no options."""

import dataclasses
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, Self

from tidemill.config.text import read_text
from tidemill.config.units import parse_duration
from tidemill.model.campaigns import SETTINGS
from tidemill.runtime.drafts import replace_text

LOCAL: Final = "local"
MAIN_POOL: Final = "default"
# The classes of each kind of cluster, by their public names.
KINDS: Final = {
    LOCAL: "BatchCluster",
    "slurm": "SlurmCluster",
    "pbs": "PBSCluster",
    "lsf": "LSFCluster",
    "sge": "SGECluster",
    "htcondor": "HTCondorCluster",
    "flux": "FluxCluster",
}
_SIDES = ("minimum", "maximum")
_OF_ADAPT = ("budget", "prefer", "patience", "target_duration", "wait_count", "interval")
_USUAL_PATIENCE = "10 minutes"
_LARGEST_FILE = 2**20


@dataclass(frozen=True)
class CampaignSettings:
    cluster: str = LOCAL
    directory: str = "/"  # Where the scheduler and the workers run.
    options: dict[str, Any] = field(default_factory=dict)  # Of the cluster's constructor.
    adapt: dict[str, Any] = field(default_factory=dict)
    pools: dict[str, dict[str, Any]] = field(default_factory=dict)  # Each one's ``add_pool``.

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / SETTINGS
        try:
            settings = cls(**json.loads(read_text(path, _LARGEST_FILE)))
            tables = (settings.options, settings.adapt, settings.pools)
            if not all(
                isinstance(each, dict) for each in (*tables, *dict(settings.pools).values())
            ):
                raise TypeError("options, adapt and each of pools must be objects")
        except (json.JSONDecodeError, TypeError) as error:
            raise ValueError(f"{path} cannot be used: {error}. Correct it.") from None
        return settings.updated(settings.cluster, {})

    def write(self, folder: Path) -> None:
        path = folder / SETTINGS
        try:
            replace_text(path, json.dumps(dataclasses.asdict(self), indent=2), sync=True)
        except OSError as error:
            raise OSError(f"Cannot write {path}: {error.strerror}. Make room there.") from None

    @property
    def patience(self) -> float:
        return parse_duration(self.options.get("death_timeout") or _USUAL_PATIENCE)

    def updated(self, cluster: str | None, given: dict[str, Any]) -> Self:
        """Another kind of cluster starts from no options."""
        if cluster is not None and cluster not in KINDS:
            raise ValueError(
                f"A campaign cannot run on {cluster!r}. Choose from {', '.join(KINDS)}."
            )
        is_same = cluster in (None, self.cluster)
        old = self if is_same else type(self)(str(cluster), self.directory)
        of_adapt = {k: v for k, v in given.items() if k.startswith(_SIDES) or k in _OF_ADAPT}
        options = {**old.options, **{k: v for k, v in given.items() if k not in of_adapt}}
        options = {name: value for name, value in options.items() if value is not None}
        return dataclasses.replace(old, options=options).adapted(MAIN_POOL, of_adapt)

    def adapted(self, pool: str, given: dict[str, Any]) -> Self:
        """A bound replaces the earlier ones on its side, whatever their unit. The rest stay."""
        old = self.adapt if pool == MAIN_POOL else self.pools[pool]
        sides = tuple(side for side in _SIDES if any(name.startswith(side) for name in given))
        new = {**{k: v for k, v in old.items() if not k.startswith(sides)}, **given}
        new = {name: value for name, value in new.items() if value is not None}
        if pool == MAIN_POOL:
            return dataclasses.replace(self, adapt=new)
        return dataclasses.replace(self, pools={**self.pools, pool: new})


def as_plain(options: dict[str, Any]) -> dict[str, Any]:
    """As they come back from the file. A path becomes absolute."""

    def plain(value: object) -> object:
        if isinstance(value, os.PathLike):
            return os.path.abspath(value)
        raise TypeError(
            f"A campaign stores its options, so they must be text, numbers, paths, or lists and "
            f"dicts of those. {value!r} is none of them."
        )

    return dict(json.loads(json.dumps(options, default=plain)))
