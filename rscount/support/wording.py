"""Facts in words, for the terminal and for pages alike."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_NAMED_FILES = 3
"""As many as a set has splits."""
_NAMED_RUNS = 5
"""About what two lines of a terminal hold."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else _plural(noun)}"


def _plural(noun: str) -> str:
    """A class's name may be plural already, or no English word."""
    if noun.endswith(("ss", "us", "x", "ch", "sh")):
        return noun + "es"
    if re.search(r"[b-df-hj-np-tv-z]y$", noun):
        return noun[:-1] + "ies"
    return noun + "s" if re.search(r"[a-rt-z]$", noun) else noun


def describe_classes(counts: Mapping[str, int]) -> str:
    return ", ".join(counted(count, name) for name, count in counts.items())


def describe_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def describe_files(files: Sequence[str | Path]) -> str:
    """Their names, with a pattern for each run of files that share a folder and an ending."""
    runs: dict[str, list[str]] = {}
    for file in map(Path, files):
        runs.setdefault(os.path.join(file.parent, f"*{file.suffix}"), []).append(str(file))
    names = [
        ", ".join(own) if len(own) <= _NAMED_FILES else f"{len(own):,} files {pattern}"
        for pattern, own in runs.items()
    ]
    more = f", and more in {len(names) - _NAMED_RUNS:,} places" if len(names) > _NAMED_RUNS else ""
    return ", ".join(names[:_NAMED_RUNS]) + more


def describe_scores(scores: Mapping[str, Any]) -> str | None:
    """A card's scores, but for the total: the threshold was set to make that true."""
    try:
        return (
            "F1 {f1:.3f} within {radius}, MAE {mae:.2f}, on {true:,} objects ({split})".format_map(
                scores
            )
        )
    except KeyError, TypeError, ValueError:  # A card's scores are whatever its maker wrote.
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


def describe_area(km2: float | None) -> str:
    return "unknown" if km2 is None else f"{km2:,.2f} km²" if km2 >= 10 else f"{km2:.4g} km²"


def describe_zone(zone: Mapping[str, Any]) -> tuple[str, ...]:
    """Its name, count, surveyed area, coverage and density."""
    if zone["count"] is None:
        return zone["zone"], "not surveyed", "", "", ""
    shown = (
        "" if zone[key] is None else format(zone[key], spec)
        for key, spec in (("coverage", ".0%"), ("per_ha", ",.4g"))
    )
    return zone["zone"], f"{zone['count']:,}", describe_area(zone["area_km2"]), *shown
