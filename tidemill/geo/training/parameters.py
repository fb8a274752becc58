"""Linear layers in torch, under the names and in the shapes that inference uses."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tidemill.geo.arrays import Floats
from tidemill.model.extras import require

torch = require("torch", "train", "Training")


def new_layers(
    shapes: Mapping[str, tuple[int, int]], random: np.random.Generator, gain: float = 1.0
) -> dict[str, Any]:
    arrays = {}
    for name, (inputs, outputs) in shapes.items():
        arrays[name] = random.normal(0, gain / inputs**0.5, (inputs, outputs))
        arrays[f"{name}.bias"] = np.zeros(outputs)
    return {
        name: torch.tensor(array, dtype=torch.float32, requires_grad=True)
        for name, array in arrays.items()
    }


def layer(parameters: Mapping[str, Any], name: str, inputs: Any) -> Any:
    return torch.addmm(parameters[f"{name}.bias"], inputs, parameters[name])


def as_arrays(parameters: Mapping[str, Any]) -> dict[str, Floats]:
    return {name: tensor.detach().numpy().copy() for name, tensor in parameters.items()}
