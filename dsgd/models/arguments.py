"""Checks on what the built-in models are given."""

from collections.abc import Sequence

from dsgd.errors import InputError


def image_shape(model: str, input_shape: Sequence[int]) -> Sequence[int]:
    if len(input_shape) != 3:
        raise InputError(
            f"model: {model} needs images, and an example has shape {list(input_shape)}. "
            "Use model=mlp, or store the inputs as [examples, height, width, channels]."
        )
    return input_shape
