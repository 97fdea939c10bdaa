"""The compressors by name, each with a consensus step that is safe for it."""

from dsgd import compression
from dsgd.errors import InputError
from dsgd.settings import rules

NAMES = rules.one_of("top_k", "random_k", "quantize", "qsgd")
DEFAULT_FRACTION, DEFAULT_BITS = 0.1, 4
QUANTIZER_GAMMAS = {
    "quantize": {1: 0.25, 2: 0.25, 4: 0.8, 8: 1.0},
    "qsgd": {2: 0.04, 4: 0.2, 8: 0.9},
}
"""By the number of bits."""


def choose_compressor(
    name: str, fraction: float | None, bits: int | None
) -> tuple[compression.Compressor, float]:
    name = NAMES.apply("algorithm.args.compressor", name)
    unused, value = ("fraction", fraction) if name in QUANTIZER_GAMMAS else ("bits", bits)
    if value is not None:
        others = "top_k or random_k" if unused == "fraction" else "quantize or qsgd"
        raise InputError(
            f"algorithm.args.{unused}: {name} has none. "
            f"Remove it, or set algorithm.args.compressor to {others}."
        )
    if name in QUANTIZER_GAMMAS:
        gammas = QUANTIZER_GAMMAS[name]
        bits = rules.whole(1).apply("algorithm.args.bits", DEFAULT_BITS if bits is None else bits)
        if bits not in gammas:
            raise InputError(f"algorithm.args.bits: {name} takes {list(gammas)}, got {bits}.")
        return (compression.Qsgd if name == "qsgd" else compression.Quantize)(bits), gammas[bits]
    given = DEFAULT_FRACTION if fraction is None else fraction
    share = rules.PORTION.apply("algorithm.args.fraction", given)
    if name == "random_k":
        return compression.RandomK(share), share * (0.75 + 0.25 * share)
    return compression.TopK(share), min(1.0, 1.5 * share)
