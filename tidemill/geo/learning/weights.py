"""Trained weights, stored as NumPy arrays in a zip file, without pickle."""

import functools
import json
import os
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tidemill.config.text import printable
from tidemill.geo.arrays import Floats
from tidemill.geo.system import System

FORMAT = 1
SHIPPED = Path(__file__).with_name("weights.npz")
TASK_FEATURES, SERVER_FEATURES, EMBEDDING, HOURS_AHEAD, SETTINGS = 8, 4, 16, 24, 7
_MAX_SIZE = 2**30


@dataclass(frozen=True, eq=False)
class Weights:
    arrays: dict[str, Floats]
    about: dict[str, Any]  # How they were made, and `servers`: how many each data centre had.

    def fit(self, system: System) -> bool:
        return bool(self.about["servers"] == server_counts(system))


def server_counts(system: System) -> list[int]:
    return [len(centre.servers) for centre in system.centres]


def encoder_layers(name: str, features: int) -> dict[str, tuple[int, int]]:
    return {f"{name}.1": (features, 32), f"{name}.2": (32, EMBEDDING)}


def policy_layers(servers: list[int]) -> dict[str, tuple[int, int]]:
    """Inputs and outputs of each layer. It has an array of that shape, and a `.bias`."""
    state = EMBEDDING * (1 + sum(servers)) + 1 + (2 + HOURS_AHEAD) * len(servers) + SETTINGS
    return {
        "trunk.1": (state, 512),
        "trunk.2": (512, 256),
        "centre.1": (256, 128),
        "centre.2": (128, len(servers)),
        "server.1": (256, 128),
        "server.2": (128, max(servers)),
    }


def as_stored(arrays: dict[str, Floats]) -> dict[str, Floats]:
    """Large arrays are rounded to half precision, which halves the file."""
    return {
        name: array.astype(np.float16 if array.size > 10_000 else np.float32)
        for name, array in arrays.items()
    }


def save_weights(weights: Weights, path: Path) -> None:
    about = np.array(json.dumps({"format": FORMAT, **weights.about}))
    contents: dict[str, Any] = {"about": about, **as_stored(weights.arrays)}
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with open(draft, "wb") as file:
        np.savez_compressed(file, **contents)
    draft.replace(path)


@functools.cache
def shipped_weights() -> Weights:
    return load_weights(SHIPPED)


def load_weights(path: str | os.PathLike[str]) -> Weights:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_SIZE:
                raise ValueError(f"it unpacks to over {_MAX_SIZE:,} bytes")
        with np.load(path, allow_pickle=False) as stored:
            about = json.loads(str(stored["about"]))
            if about["format"] != FORMAT:
                raise ValueError(f"it has format {about['format']}, and not {FORMAT}")
            shapes = _shapes(about["servers"])
            arrays = {name: stored[name].astype(np.float32) for name in shapes}
        for name, shape in shapes.items():
            if arrays[name].shape != shape or not np.isfinite(arrays[name]).all():
                raise ValueError(f"{name} is damaged")
    except (OSError, ValueError, LookupError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise ValueError(
            printable(f"{path}: no usable weights ({cause}). Make them with tidemill geo train.")
        ) from None
    return Weights(arrays, about)


def _shapes(servers: list[int]) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    layers = policy_layers(servers)
    for name, features in (("tasks", TASK_FEATURES), ("servers", SERVER_FEATURES)):
        layers |= encoder_layers(name, features)
        shapes[f"{name}.mean"] = shapes[f"{name}.spread"] = (features,)
    for name, shape in layers.items():
        shapes[name], shapes[f"{name}.bias"] = shape, shape[1:]
    return shapes
