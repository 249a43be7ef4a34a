"""Every setting of a training run, from a preset, a TOML file and the options."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import msgspec
from msgspec import Meta

from rscount.errors import SettingError, reason
from rscount.imagery.files import PathLike
from rscount.model.architecture import Architecture
from rscount.model.file import Model
from rscount.model.presets import DEFAULT_PRESET, PRESETS, Backbone, Preset
from rscount.support.units import Length, parse_seconds

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Weight = Annotated[float, Meta(ge=0, le=1e6)]
Share = Annotated[float, Meta(gt=0, le=1)]
Zoom = Annotated[float, Meta(ge=0.25, le=4)]
TeacherName = Literal["dinov2", "shared"]
Mode = Literal["online", "two-stage", "teacher-only", "student-only"]
FeatureLoss = Literal["mse", "ssim", "cosine", "none"]
RelationLoss = Literal["rir", "rir-scaled", "fsp", "cosine", "none"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]

_LENGTH_SETTINGS = frozenset({"epochs", "steps", "time"})
_SET_BY_A_START = frozenset({"backbone", "student_width", "student_residuals", "pretrained"})
"""A model that is fine-tuned brings its own layers and weights."""
_OF_THE_SHARED_TEACHER = frozenset({
    "feature_loss", "relation_loss", "feature_groups", "feature_weight", "relation_weight",
    "score_weight", "teacher_share", "teacher_every",
})  # fmt: skip
_OF_THE_DINOV2_TEACHER = frozenset(
    {"unlabelled_share", "token_weight", "teacher_steps", "teacher_rate"}
)
_OF_STEADY_CROPS = frozenset({"upright_share", "jpeg_share", "distortion", "blank_share"})


class Recipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """docs/training.md explains each setting. A preset gives those that have no default here."""

    preset: str = DEFAULT_PRESET
    classes: tuple[str, ...] = ()
    bands: tuple[Count, ...] | None = None
    object_size: str | None = None
    start: str | None = None
    credits: str = ""

    backbone: str
    student_width: Share = 0.25
    student_residuals: bool = True
    pretrained: bool = True
    pretrained_file: str | None = None

    teacher: TeacherName
    unlabelled_share: Annotated[float, Meta(ge=0, le=0.95)] | None = None
    token_weight: Weight = 0.8
    teacher_steps: Count | None = None
    teacher_rate: Weight = 0.0
    mode: Mode = "online"
    feature_loss: FeatureLoss = "mse"
    relation_loss: RelationLoss = "rir"
    feature_groups: Literal[1, 2, 3] = 3
    feature_weight: Weight
    relation_weight: Weight = 5e-3
    score_weight: Weight = 0.0
    agreement_weight: Weight
    teacher_share: Share
    teacher_every: Count

    crop: Annotated[int, Meta(ge=32, le=1024, multiple_of=16)]
    batch: Annotated[int, Meta(ge=1, le=1024)]
    echoes: Literal[1, 2, 3, 4] = 1
    crops_per_image: Count | None
    zoom: tuple[Zoom, Zoom]
    augmentation: Literal["steady", "flips"]
    upright_share: Annotated[float, Meta(ge=0, le=1)] | None = None
    jpeg_share: Annotated[float, Meta(ge=0, le=1)] = 0.3
    distortion: Annotated[float, Meta(ge=0, le=2)] = 1.0
    blank_share: Annotated[float, Meta(ge=0, le=0.5)] = 0.03

    optimiser: Literal["muon", "adamw"]
    learning_rate: Positive
    weight_decay: Weight
    decay: bool
    clip_norm: Positive | None
    precision: Precision = "auto"
    epochs: Count | None = None
    steps: Count | None = None
    time: str | None = None
    validations: Count
    threshold: Annotated[float, Meta(gt=0, lt=1)] | Literal["balanced"]
    surplus: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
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

    @property
    def has_dinov2_teacher(self) -> bool:
        return self.teacher == "dinov2" and self.mode != "student-only"

    @property
    def rules(self) -> Preset:
        return PRESETS[self.preset]

    @property
    def network(self) -> Backbone:
        return self.rules.backbones[self.backbone]

    @property
    def architecture(self) -> Architecture:
        return self.rules.architecture(self.backbone, self.student_width, self.student_residuals)


class Settings(TypedDict, total=False):
    """A recipe's settings as `rscount.train` takes them. None leaves one to the recipe."""

    preset: str | None
    classes: Sequence[str] | None
    bands: Sequence[int] | None
    object_size: str | None
    start: Model | PathLike | None
    credits: str
    backbone: str
    student_width: float
    student_residuals: bool
    pretrained: bool | None
    pretrained_file: PathLike | None
    teacher: TeacherName | None
    unlabelled_share: float | None
    token_weight: float
    teacher_steps: int | None
    teacher_rate: float
    mode: Mode
    feature_loss: FeatureLoss
    relation_loss: RelationLoss
    feature_groups: Literal[1, 2, 3]
    feature_weight: float
    relation_weight: float
    score_weight: float
    agreement_weight: float
    teacher_share: float
    teacher_every: int
    crop: int
    batch: int
    echoes: Literal[1, 2, 3, 4]
    crops_per_image: int | None
    zoom: tuple[float, float]
    augmentation: Literal["steady", "flips"]
    upright_share: float | None
    jpeg_share: float
    distortion: float
    blank_share: float
    optimiser: Literal["muon", "adamw"]
    learning_rate: float
    weight_decay: float
    decay: bool
    clip_norm: float | None
    precision: Precision
    epochs: int | None
    steps: int | None
    time: str | None
    validations: int
    threshold: float | Literal["balanced"]
    surplus: float
    seed: int | None


def make_recipe(
    config: PathLike | None = None, defaults: Mapping[str, Any] | None = None, /, **options: Any
) -> Recipe:
    """A preset, changed by `defaults`, then a TOML file, then the `options` that are not None."""
    given = {name: value for name, value in options.items() if value is not None}
    written = {} if config is None else _read_toml(Path(config))
    if given.keys() & _LENGTH_SETTINGS:  # A length on the command line replaces the file's.
        written = {name: value for name, value in written.items() if name not in _LENGTH_SETTINGS}
    asked = written | given
    settings = dict(defaults or {}) | asked
    # Whoever sets the shared teacher's own settings means it, as does one who wants no download.
    if _of_the_shared_teacher(settings) or settings.get("pretrained") is False:
        settings.setdefault("teacher", "shared")
    name = str(settings.get("preset", DEFAULT_PRESET))
    try:
        if name not in PRESETS:
            raise ValueError(f"the preset must be {' or '.join(PRESETS)}, not {name!r}")
        recipe = msgspec.convert({**PRESETS[name].defaults, **settings}, Recipe)
        _refuse_what_does_not_apply(recipe, asked)
    except ValueError as error:
        source = "The training options are" if config is None else f"The recipe {config} is"
        why = reason(error).replace("`$.", "`")
        raise SettingError(
            f"{source} wrong: {why}. See docs/training.md for the settings."
        ) from error
    return recipe


def _of_the_shared_teacher(settings: Mapping[str, Any]) -> set[str]:
    names = set(settings.keys() & _OF_THE_SHARED_TEACHER)
    if settings.get("mode") in ("two-stage", "teacher-only"):
        names.add("mode")
    return names


def _refuse_what_does_not_apply(recipe: Recipe, asked: Mapping[str, Any]) -> None:
    """A setting that would change nothing is a mistake that its author should hear of."""
    if recipe.backbone not in recipe.rules.backbones:
        known = ", ".join(recipe.rules.backbones)
        raise ValueError(
            f"the {recipe.preset} preset has no backbone {recipe.backbone!r}, only {known}"
        )
    if recipe.teacher != "shared" and recipe.rules.heads != "peaks":
        raise ValueError(f"the {recipe.preset} preset has only the shared teacher")
    unused = dict.fromkeys(recipe.rules.unused, f"the {recipe.preset} preset")
    if recipe.start is not None:
        unused |= dict.fromkeys(_SET_BY_A_START, "a model that is fine-tuned")
    if recipe.threshold != "balanced":
        unused["surplus"] = "a fixed threshold"
    if recipe.teacher_steps is None:
        unused["teacher_rate"] = "a teacher with no teacher_steps"
    if recipe.augmentation == "flips":
        unused |= dict.fromkeys(_OF_STEADY_CROPS, "crops that are only flipped")
    if recipe.teacher == "dinov2":
        unused |= dict.fromkeys(_of_the_shared_teacher(asked), "the dinov2 teacher")
    else:
        unused |= dict.fromkeys(_OF_THE_DINOV2_TEACHER, "the shared teacher")
        if recipe.network.repository is None:
            unused["pretrained_file"] = "the shared teacher of this backbone"
    for name in asked:
        if name in unused:
            raise ValueError(f"{name} does not apply to {unused[name]}")


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingError(
            f"Cannot read the recipe {path}: {reason(error)}. Correct it."
        ) from error
