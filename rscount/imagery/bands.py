"""Which of a raster's bands are data, and which of them a model gets."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.io import DatasetReader

from rscount.errors import SceneError

RGB = ("red", "green", "blue")
RGB_NIR = (*RGB, "nir")
GREY = ("grey",)
_NIR_NAMES = {"nir", "nir1", "nearinfrared", "infrared"}


class Bands:
    """Band numbers start at 1. A palette counts as the three bands that it expands to."""

    def __init__(
        self, dataset: DatasetReader, name: str, sample: Callable[[], NDArray[Any]]
    ) -> None:
        self._scene = name
        tags = [tag.name for tag in dataset.colorinterp]
        self.is_palette = tags[0] == "palette"
        self.alpha = _find_alpha(tags, sample)
        self._is_blank = self.alpha is not None and bool((sample() == sample()[:, :1]).all())
        if self.is_palette:
            self.colours = dict(enumerate(RGB, 1))
            return
        described = [_colour(text) for text in dataset.descriptions]
        # GDAL tags any three 8-bit bands as RGB, so a description says more than a tag.
        labels = described if set(RGB) <= set(described) else list(map(_colour, tags))
        self.colours = {
            band: label or ("nir" if said == "nir" else "")
            for band, (label, said) in enumerate(zip(labels, described, strict=True), 1)
            if band != self.alpha
        }

    def names(self, chosen: Sequence[int] | None = None) -> tuple[str, ...]:
        """The bands of a model that is trained on this scene, or on the `chosen` bands of it."""
        if len(self.colours) == 1 and len(chosen or GREY) == 1:
            return GREY
        if chosen is not None:
            # Named so that the model picks the same bands again, and no others.
            colours = {band: colour for colour, band in self._tagged().items()}
            return tuple(colours.get(band, f"band{band}") for band in chosen)
        return RGB_NIR if self._by_colour(RGB_NIR) else RGB

    def select(self, wanted: Sequence[str], chosen: Sequence[int] | None = None) -> tuple[int, ...]:
        """The scene's band for each of a model's bands."""
        needs = f"the model needs {len(wanted)} ({', '.join(wanted)})"
        mask = f" and a mask in band {self.alpha}" if self.alpha else ""
        has = f"{self._scene} has {len(self.colours)} data band(s){mask}"
        if chosen is not None:
            if len(chosen) != len(wanted):
                raise SceneError(f"--bands names {len(chosen)} band(s), but {needs}.")
            if not set(chosen) <= self.colours.keys():
                raise SceneError(f"{has}, so --bands can only name {_listed(self.colours)}.")
            return tuple(chosen)
        if found := self._by_colour(wanted):
            return found
        if self._is_blank and self.alpha and len(wanted) == len(self.colours) + 1:
            return (*self.colours, self.alpha)  # In a blank tile, data looks like a mask.
        if len(self.colours) == 1 and tuple(wanted) in (RGB, GREY):
            return tuple(self.colours) * len(wanted)
        if len(self.colours) < len(wanted):
            raise SceneError(f"{has}, but {needs}. Use other imagery, or a model trained on these.")
        example = _listed(range(1, len(wanted) + 1))
        raise SceneError(f"{has} and {needs}. Say which with --bands, such as --bands {example}.")

    def _tagged(self) -> dict[str, int]:
        """The band of each colour. One further band beside red, green and blue is near-infrared."""
        known = {colour: band for band, colour in reversed(self.colours.items()) if colour}
        rest = [band for band in self.colours if band not in known.values()]
        if len(rest) == 1 and set(RGB) <= known.keys():
            known.setdefault("nir", rest[0])
        return known

    def _by_colour(self, wanted: Sequence[str]) -> tuple[int, ...] | None:
        known = self._tagged()
        known |= {f"band{band}": band for band in self.colours if band not in known.values()}
        if not known.keys() & set(RGB) and len(self.colours) in (3, 4):
            known |= zip(RGB_NIR, self.colours, strict=False)  # File order, as QGIS shows it.
        return tuple(known[name] for name in wanted) if set(wanted) <= known.keys() else None


def _listed(bands: Any) -> str:
    return ",".join(map(str, bands))


def _colour(text: str | None) -> str:
    word = "".join(filter(str.isalnum, (text or "").lower()))
    return word if word in RGB else "nir" if word in _NIR_NAMES else ""


def _find_alpha(tags: list[str], sample: Callable[[], NDArray[Any]]) -> int | None:
    """The band that is a mask. Its values decide, since GDAL tags any fourth byte band as alpha."""
    tagged = "alpha" in tags
    if not tagged and (len(tags) in (1, 3) or _colour(tags[-1])):
        return None
    index = tags.index("alpha") if tagged else len(tags) - 1
    values = sample()[index]
    shown = values[(values != 0) & np.isfinite(values)]
    if not len(shown):
        return index + 1
    opaque = np.isin(shown, (255, 65535)).mean()
    # A true alpha band may be feathered along its rim.
    is_mask = opaque == 1 or (tagged and (opaque >= 0.8 or shown.min() == shown.max()))
    return index + 1 if is_mask else None
