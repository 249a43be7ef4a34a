"""Every setting of a training run, the two presets, and recipes in TOML."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from rscount.errors import SettingError, reason
from rscount.imagery.files import PathLike
from rscount.support.units import Length, parse_seconds

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Weight = Annotated[float, Meta(ge=0, le=1e6)]
Share = Annotated[float, Meta(gt=0, le=1)]
Zoom = Annotated[float, Meta(ge=0.25, le=4)]
Backbone = Literal["fast", "vgg16_bn", "vgg16", "resnet34", "resnet50"]


class Recipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The defaults are the `fast` preset. docs/training.md explains each setting."""

    preset: Literal["fast", "paper"] = "fast"

    classes: tuple[str, ...] = ()
    bands: tuple[Count, ...] | None = None
    object_size: str | None = None
    start: str | None = None
    credits: str = ""

    backbone: Backbone = "fast"
    student_width: Share = 0.25
    student_residuals: bool = True
    pretrained: bool = True
    pretrained_file: str | None = None

    mode: Literal["online", "two-stage", "teacher-only", "student-only"] = "online"
    feature_loss: Literal["mse", "ssim", "cosine", "none"] = "mse"
    relation_loss: Literal["rir", "rir-scaled", "fsp", "cosine", "none"] = "rir"
    feature_groups: Literal[1, 2, 3] = 3
    feature_weight: Weight = 0.02
    relation_weight: Weight = 5e-3
    score_weight: Weight = 0.0
    agreement_weight: Weight = 5.0
    teacher_share: Share = 0.5
    teacher_every: Count = 24

    crop: Annotated[int, Meta(ge=32, le=1024, multiple_of=16)] = 96
    batch: Annotated[int, Meta(ge=1, le=1024)] = 16
    crops_per_image: Count | None = None
    zoom: tuple[Zoom, Zoom] = (0.85, 1.18)
    augmentation: Literal["steady", "flips"] = "steady"
    jpeg_share: Annotated[float, Meta(ge=0, le=1)] = 0.2
    jpeg_lift: Weight = 0.12

    optimiser: Literal["muon", "adamw"] = "muon"
    learning_rate: Positive = 0.01
    weight_decay: Weight = 0.05
    decay: bool = True
    clip_norm: Positive | None = None
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    epochs: Count | None = None
    steps: Count | None = None
    time: str | None = None
    validations: Count = 10
    threshold: Annotated[float, Meta(gt=0, lt=1)] | Literal["balanced"] = "balanced"
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0

    def __post_init__(self) -> None:
        if self.time is not None:
            parse_seconds(self.time)
        if self.object_size is not None:
            Length.parse(self.object_size)
        if self.student_width not in [2.0**-halvings for halvings in range(7)]:
            raise ValueError("student_width must be a power of a half, from 1 to 1/64")
        if self.zoom[0] > self.zoom[1]:
            raise ValueError("zoom must give its lower end first")
        if self.backbone == "fast" and self.pretrained_file:
            raise ValueError("the fast backbone takes no pretrained weights; add --preset paper")


_PRESETS: dict[str, dict[str, Any]] = {
    "fast": {},
    "paper": {
        "backbone": "vgg16_bn",
        "feature_weight": 0.5,
        "agreement_weight": 0.0,
        "teacher_share": 1.0,
        "teacher_every": 1,
        "crop": 128,
        "batch": 32,
        "crops_per_image": 4,
        "zoom": (0.7, 1.3),
        "augmentation": "flips",
        "optimiser": "adamw",
        "learning_rate": 1e-4,
        "weight_decay": 0.0,
        "decay": False,
        "clip_norm": 0.1,
        "validations": 300,
        "threshold": 0.5,
    },
}
_LENGTH_SETTINGS = ("epochs", "steps", "time")


def make_recipe(
    config: PathLike | None = None, defaults: dict[str, Any] | None = None, /, **options: Any
) -> Recipe:
    """A preset, changed by `defaults`, then a TOML file, then the `options` that are not None."""
    given = {name: value for name, value in options.items() if value is not None}
    written = {} if config is None else _read_toml(Path(config))
    if given.keys() & _LENGTH_SETTINGS:  # A length on the command line replaces the file's.
        written = {name: value for name, value in written.items() if name not in _LENGTH_SETTINGS}
    settings = (defaults or {}) | written | given
    try:
        return msgspec.convert(
            _PRESETS.get(str(settings.get("preset", "fast")), {}) | settings, Recipe
        )
    except msgspec.ValidationError as error:
        source = "The training options are" if config is None else f"The recipe {config} is"
        why = reason(error).replace("`$.", "`")
        raise SettingError(
            f"{source} wrong: {why}. See docs/training.md for the settings."
        ) from error


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingError(
            f"Cannot read the recipe {path}: {reason(error)}. Correct it."
        ) from error
