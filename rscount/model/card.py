"""The card of a model: what it counts, in what imagery, and how it was made."""

from dataclasses import dataclass, field
from typing import Any, Literal

from rscount import limits
from rscount.model.architecture import GRID, Architecture

SAME_OBJECT = 5.0
"""Just over a cell, so that neighbouring cells that point at one place make one point."""
MERGE_DISTANCE = 1.5 * GRID
"""Two passes may choose neighbouring cells for one object."""


@dataclass(frozen=True)
class Card:
    classes: tuple[str, ...]
    bands: tuple[str, ...]
    stretch: tuple[tuple[float, float], ...]
    """Each band's dark and bright level in training, which deeper imagery is matched to."""
    gsd: float | None
    """Ground metres a pixel, where the training imagery had a pixel size."""
    scale: float
    """How the training imagery was resized."""
    thresholds: tuple[float, ...]
    margin: int
    architecture: Architecture
    parameters: int
    gmacs: float
    metrics: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    credits: str = ""
    rim: int = 0
    """Pixels of black that the network sees past the edges of a scene."""
    ruler_window: int = 0
    """The side of the pixels that the float graph's `zoom` is meant for; 0 where it has none."""

    maps: tuple[str, ...] = ("scores", "offsets")
    """The graph's outputs that the decoder reads."""
    decoder: Literal["peaks", "spaced-peaks", "proposals"] = "peaks"
    """`proposals` keeps every cell, and `peaks` those that no better neighbour explains.
    `spaced-peaks` also lowers the score of a peak that lies on a surer one's object."""
    same_object: float = SAME_OBJECT
    """Pixels within which a decoder of peaks takes two points for one object."""
    claim: float = 0.36
    """The spread of a `spaced-peaks` point's claim on its neighbours, as a share of its extent."""
    merge_distance: float = MERGE_DISTANCE
    """Pixels within which the points of two passes are one object."""
    is_levelled: bool = False
    """Whether each scene's tone is levelled first. Else bytes go in as they are."""

    def channels(self, name: str) -> int:
        """How many channels one of the maps has."""
        return {"scores": len(self.classes), "offsets": 2, "sizes": 3}[name]

    def __post_init__(self) -> None:
        sound = {
            "classes": 0 < len(self.classes) == len(self.thresholds) <= limits.CLASSES,
            "bands": 0 < len(self.bands) == len(self.stretch) <= limits.SCENE_BANDS,
            "thresholds": all(0 < threshold <= 1 for threshold in self.thresholds),
            "gsd": self.gsd is None or self.gsd > 0,
            "scale": 1 / limits.REDUCTION <= self.scale <= 8,
            "architecture": self.architecture.stride in (4, 8, 16, 32),
            "margin": 0 <= self.margin <= 256 and self.margin % self.architecture.stride == 0,
            "rim": self.rim in (0, self.architecture.stride),
            "ruler_window": self.ruler_window in range(0, 257, self.architecture.stride),
            "maps": self.maps == self.architecture.maps,
            "same_object": 0 <= self.same_object <= 64,
            "claim": 0 <= self.claim <= 1,
            "merge_distance": 0 < self.merge_distance <= 64,
        }
        for name, holds in sound.items():
            if not holds:
                raise ValueError(f"{name} is out of range")
