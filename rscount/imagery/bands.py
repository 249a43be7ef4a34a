"""Which of a raster's bands are data, and which of them a model gets."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.io import DatasetReader

from rscount.errors import SceneError

RGB = ("red", "green", "blue")
RGB_NIR = (*RGB, "nir")
GREY = ("grey",)
_OTHER = "another kind"
"""A band that is known to be none of those."""
_WORDS = {
    _OTHER: r"red ?edge|re|coastal|aerosol|deep blue|yellow|green i|pan(chromatic)?"
    r"|[sml]wir|tir|thermal|(short|mid|long) ?wave|(other|far) (ir|red)|height|n?dsm|chm|ndvi",
    "nir": r"nir|(near ?)?infra ?red|near ?ir|^(ir|n)$",
    "red": r"red|^r$",
    "green": r"green|^g$",
    "blue": r"blue|^b$",
}
"""What descriptions and tags call each colour. The first that fits wins: red edge is not red."""
_NANOMETRES = {"blue": (455, 515), "green": (540, 585), "red": (625, 690), "nir": (770, 900)}
"""Where the centres of these bands lie on common sensors."""


class Bands:
    """Band numbers start at 1. A palette counts as the three bands that it expands to."""

    def __init__(
        self, dataset: DatasetReader, name: str, sample: Callable[[], NDArray[Any]]
    ) -> None:
        self._scene = name
        tags = [tag.name for tag in dataset.colorinterp]
        self.is_palette = tags[0] == "palette"
        self.alpha = _find_alpha(tags, dataset.descriptions, sample)
        self._is_blank = self.alpha is not None and bool((sample() == sample()[:, :1]).all())
        self._empty = None
        """An untagged last band of zeros, which is neither data nor a mask."""
        if self.alpha and tags[self.alpha - 1] != "alpha" and not sample()[self.alpha - 1].any():
            self._empty, self.alpha = self.alpha, None
        if self.is_palette:
            self.colours = dict(enumerate(RGB, 1))
            return
        labels = _label(dataset.descriptions, tags)
        self.colours = {
            band: label
            for band, label in enumerate(labels, 1)
            if band not in (self.alpha, self._empty)
        }

    def names(self, chosen: Sequence[int] | None = None) -> tuple[str, ...]:
        """The bands of a model that is trained on this scene, or on the `chosen` bands of it."""
        if len(self.colours) == 1 and len(chosen or GREY) == 1:
            return GREY
        if chosen is None and len(self.colours) <= 4 and self._lacks_a_colour():
            chosen = tuple(self.colours)
        if chosen is not None:
            # Named so that the model picks the same bands again, and no others.
            colours = {band: colour for colour, band in self._tagged().items()}
            return tuple(colours.get(band, f"band{band}") for band in chosen)
        return RGB_NIR if self._by_colour(RGB_NIR) else RGB

    def select(self, wanted: Sequence[str], chosen: Sequence[int] | None = None) -> tuple[int, ...]:
        """The scene's band for each of a model's bands."""
        needs = f"the model needs {len(wanted)} ({', '.join(wanted)})"
        mask = f" and a mask in band {self.alpha}" if self.alpha else ""
        if self._empty:
            mask = f" and only zeros in band {self._empty}"
        spare = self.alpha or self._empty
        has = f"{self._scene} has {len(self.colours)} data band(s){mask}"
        if chosen is not None:
            if len(chosen) != len(wanted):
                raise SceneError(f"--bands names {len(chosen)} band(s), but {needs}.")
            if not set(chosen) <= {*self.colours, self._empty}:
                raise SceneError(f"{has}, so --bands can only name {_listed(self.colours)}.")
            return tuple(chosen)
        if found := self._by_colour(wanted):
            return found
        if self._is_blank and spare and len(wanted) == len(self.colours) + 1:
            return (*self.colours, spare)  # In a blank tile, data looks like a mask.
        if len(self.colours) == 1 and tuple(wanted) in (RGB, GREY):
            return tuple(self.colours) * len(wanted)
        if len(self.colours) < len(wanted):
            raise SceneError(f"{has}, but {needs}. Use other imagery, or a model trained on these.")
        example = _listed(range(1, len(wanted) + 1))
        missing = [name for name in wanted if name not in self._tagged()]
        if self._tagged() and set(missing) <= set(RGB_NIR):
            named = ", ".join(colour or "unnamed" for colour in self.colours.values())
            raise SceneError(
                f"The bands of {self._scene} are {named}, so it has no {' or '.join(missing)}, and "
                f"{needs}. Use a model trained on these bands, or say which stand in with --bands, "
                f"such as --bands {example}."
            )
        raise SceneError(f"{has} and {needs}. Say which with --bands, such as --bands {example}.")

    def _tagged(self) -> dict[str, int]:
        """The band of each colour. One further band beside red, green and blue is near-infrared."""
        labelled = reversed(self.colours.items())
        known = {colour: band for band, colour in labelled if colour in RGB_NIR}
        rest = [band for band in self.colours if band not in known.values()]
        if len(rest) == 1 and set(RGB) <= known.keys() and not self.colours[rest[0]]:
            known.setdefault("nir", rest[0])
        return known

    def _lacks_a_colour(self) -> bool:
        """Whether the file names its bands, and they make no picture in true colour."""
        return any(self.colours.values()) and self._by_colour(RGB) is None

    def _by_colour(self, wanted: Sequence[str]) -> tuple[int, ...] | None:
        known = self._tagged()
        known |= {f"band{band}": band for band in self.colours if band not in known.values()}
        in_file_order = dict(zip(RGB_NIR, self.colours, strict=False))  # As QGIS shows it.
        fits = all(self.colours[band] in ("", colour) for colour, band in in_file_order.items())
        if fits and len(self.colours) in (3, 4):
            known |= in_file_order
        return tuple(known[name] for name in wanted) if set(wanted) <= known.keys() else None


def _listed(bands: Any) -> str:
    return ",".join(map(str, bands))


def _label(descriptions: Sequence[str | None], tags: Sequence[str]) -> list[str]:
    """Each band's colour, or "" where nothing says it."""
    described, tagged = list(map(_colour, descriptions)), list(map(_colour, tags))
    if len(described) > 1 and len(set(described)) == 1 and described[0] != _OTHER:
        return tagged  # The word is from something else, such as the name of a source file.
    # GDAL tags any three 8-bit bands as RGB, so a description says more than a tag.
    pairs = list(zip(described, tagged, strict=True))
    if any(said and tag and said != tag for said, tag in pairs):
        return described
    return [said or tag for said, tag in pairs]


@lru_cache(maxsize=1024)
def _colour(text: str | None) -> str:
    lower = (text or "").lower()
    words = " ".join(re.findall(r"[a-z]+|\d+", lower))
    for colour, pattern in _WORDS.items():
        if re.search(rf"\b({pattern})\b", words):
            return colour
    # A wavelength, or a range of them, as ENVI and some cameras give.
    number = r"(\d+(?:\.\d+)?)"
    found = re.search(rf"{number}(?: ?- ?{number})? ?(nm|nanomet|[uµμ]m|micro)", lower)
    if found is None:
        return ""
    low, high, unit = found.groups()
    centre = (float(low) + float(high or low)) / 2 * (1 if unit.startswith("n") else 1000)
    fitting = (colour for colour, (least, most) in _NANOMETRES.items() if least <= centre <= most)
    return next(fitting, _OTHER)


def _find_alpha(
    tags: list[str], descriptions: Sequence[str | None], sample: Callable[[], NDArray[Any]]
) -> int | None:
    """The band that is a mask. Its values decide, since GDAL tags any fourth byte band as alpha."""
    tagged = "alpha" in tags
    if not tagged and (len(tags) in (1, 3) or _colour(tags[-1])):
        return None
    index = tags.index("alpha") if tagged else len(tags) - 1
    if _colour(descriptions[index]):
        return None
    values = sample()[index]
    shown = values[(values != 0) & np.isfinite(values)]
    if not len(shown):
        return index + 1
    opaque = np.isin(shown, (255, 65535)).mean()
    # A true alpha band may be feathered along its rim.
    is_mask = opaque == 1 or (tagged and (opaque >= 0.8 or shown.min() == shown.max()))
    return index + 1 if is_mask else None
