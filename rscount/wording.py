"""Facts in words, for the terminal and for pages alike."""

from collections.abc import Mapping, Sequence
from typing import Any


def describe_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def describe_scores(scores: Mapping[str, Any]) -> str | None:
    try:
        return (
            "F {f1:.3f} within {radius}, MAE {mae:.2f}, {predicted:,} counted of {true:,} ({split})"
        ).format_map(scores)
    except (KeyError, TypeError, ValueError):  # A card's scores are whatever its maker wrote.
        return None


def describe_pixel_size(size: float | Sequence[float] | None) -> str:
    if size is None:
        return "unknown"
    sides = size if isinstance(size, Sequence) else [size]
    return " × ".join(dict.fromkeys(f"{side:.3g}" for side in sides)) + " m"


def describe_model(facts: Mapping[str, Any]) -> dict[str, str | None]:
    return {
        "Model": facts["name"],
        "Counts": ", ".join(facts["classes"]),
        "Bands": ", ".join(facts["bands"]),
        "Pixel size": describe_pixel_size(facts["gsd"]),
        "Threshold": ", ".join(f"{threshold:.3f}" for threshold in facts["thresholds"]),
        "Size": f"{facts['parameters']:,} parameters, {facts['gmacs']:.3g} GMACs for 256×256",
        "Scores": describe_scores(facts["metrics"]),
        "Credits": facts["credits"],
    }
