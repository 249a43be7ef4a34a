"""The registry of presets: each one's layers, margin, first weights and default settings.

To add a network, add a `Backbone` to a preset here. Cards and checkpoints spell out what they
were made with, so a change here touches only new runs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rscount.model.architecture import Architecture, Branch, Heads, LayerSpec

Groups = tuple[tuple[str, ...], ...]


def _groups(*texts: str) -> Groups:
    return tuple(tuple(text.split()) for text in texts)


def _resnet_stages(kind: str, widths: tuple[int, int, int]) -> Groups:
    """A ResNet's first three stages. All but the first begin by halving the maps."""
    stages = []
    for number, (width, blocks) in enumerate(zip(widths, (3, 4, 6), strict=True)):
        block = f"{kind}{width}"
        stages.append((block + ("/2" if number else ""), *[block] * (blocks - 1)))
    return tuple(stages)


@dataclass(frozen=True)
class Backbone:
    shared: tuple[str, ...]
    teacher: Branch
    student: Branch | None
    """None for the teacher's layers with fewer channels, as in the paper."""
    margin: int
    """Pixels of context that bring a patch's points in line with a pass over the whole image."""
    start: str | None = None
    """The bundled model that lends its weights to the layers that it has in common."""
    repository: str | None = None
    """Where the model hub keeps ImageNet weights for the shared module and the teacher."""


@dataclass(frozen=True)
class RunLength:
    """How long a run is when nothing says."""

    epochs: int
    epochs_by_layout: Mapping[str, int] = field(default_factory=dict)
    fewest_steps: int = 1
    most_seconds: float = float("inf")
    most_seconds_with_few_labels: float = float("inf")

    def seconds(self, few_labels: bool) -> float:
        return self.most_seconds_with_few_labels if few_labels else self.most_seconds


@dataclass(frozen=True)
class Preset:
    heads: Heads
    backbones: Mapping[str, Backbone]
    defaults: Mapping[str, Any]
    """Of the recipe's settings."""
    unused: frozenset[str]
    """Settings that mean nothing here, and so are refused."""
    length: RunLength
    adapts_to_data: bool
    """Whether imagery is resized to suit the objects and levelled, sizes are learnt, and few labels
    are all trained on. The paper does none of these."""
    weight_spread: float | None
    """Of the Gaussian that new weights are drawn from; None for torch's own rule."""
    validation_pixels: float
    """How much of the validation split the checks along the way use."""

    def architecture(self, name: str, student_width: float, residuals: bool) -> Architecture:
        """The layers of a backbone. The last two arguments shape a student like its teacher."""
        backbone = self.backbones[name]
        student = backbone.student or _narrowed(backbone.teacher, student_width, residuals)
        return Architecture(backbone.shared, backbone.teacher, student, self.heads)


def _narrowed(teacher: Branch, width: float, residuals: bool) -> Branch:
    groups = []
    for group in teacher.groups:
        words = [word for wide in group for word in _narrowed_layer(wide, width, residuals)]
        groups.append(tuple(words))
    head = round(teacher.neck * width)
    return Branch(tuple(groups), 0, (head, head))


def _narrowed_layer(word: str, width: float, residuals: bool) -> list[str]:
    layer = LayerSpec.parse(word)
    if not layer.channels:
        return [word]
    channels = max(1, round(layer.channels * width))
    halves = "/2" if layer.stride == 2 else ""
    if layer.kind == "conv" or residuals:
        return [f"{layer.kind}{channels}{halves}"]
    # Without residuals, only a block's 3×3 convolutions remain.
    if layer.kind == "basic":
        return [f"conv{channels}{halves}", f"conv{channels}"]
    return [f"conv{max(1, channels // 4)}{halves}"]


def _vgg(repository: str) -> Backbone:
    groups = _groups(
        "conv128 conv128", "pool conv256 conv256 conv256", "pool conv512 conv512 conv512"
    )
    # The margin is VGG's whole receptive field, so patches and a whole pass are equal.
    teacher = Branch(groups, 256, (256,))
    return Backbone(("conv64", "conv64", "pool"), teacher, None, margin=80, repository=repository)


def _resnet(kind: str, widths: tuple[int, int, int], repository: str) -> Backbone:
    teacher = Branch(_resnet_stages(kind, widths), 256, (256,))
    return Backbone(("stem64/2", "widepool"), teacher, None, margin=128, repository=repository)


_FAST_STUDENT = Branch(
    _groups("conv32", "conv64/2 basic64", "conv96/2 basic96", "conv96/2 basic96"),
    neck=64,
    head=(32,),
    top_down=(("conv32",), (), ()),
)
_TINY_STUDENT = Branch(_groups("conv32", "conv64/2 conv64", "pool conv96 conv96"), 32, (16,))
_FAST = Preset(
    heads="peaks",
    backbones={
        "fast": Backbone(
            shared=("conv32/2", "pool"),
            teacher=_FAST_STUDENT.deepened(),
            student=_FAST_STUDENT,
            margin=64,
            start="start",
        ),
        "tiny": Backbone(
            # One step to a quarter of the size: moving large maps about costs more than sums do.
            shared=("stem32/4",),
            teacher=_TINY_STUDENT.deepened(),
            student=_TINY_STUDENT,
            margin=48,
        ),
    },
    defaults={
        "backbone": "fast",
        "teacher": "dinov2",
        "feature_weight": 0.02,
        "agreement_weight": 5.0,
        "teacher_share": 0.5,
        "teacher_every": 24,
        "crop": 96,
        "batch": 16,
        "crops_per_image": None,
        "zoom": (0.8, 1.25),
        "augmentation": "steady",
        "optimiser": "muon",
        "learning_rate": 0.01,
        "weight_decay": 0.05,
        "decay": True,
        "clip_norm": None,
        "validations": 10,
        "threshold": "balanced",
    },
    unused=frozenset({"student_width", "student_residuals"}),
    length=RunLength(
        epochs=200, fewest_steps=500, most_seconds=13 * 60, most_seconds_with_few_labels=4 * 60
    ),
    adapts_to_data=True,
    weight_spread=None,
    validation_pixels=64e6,
)
_PAPER = Preset(
    heads="proposals",
    backbones={
        "vgg16_bn": _vgg("timm/vgg16_bn.tv_in1k"),
        "vgg16": _vgg("timm/vgg16.tv_in1k"),
        "resnet34": _resnet("basic", (64, 128, 256), "timm/resnet34.tv_in1k"),
        "resnet50": _resnet("bottleneck", (256, 512, 1024), "timm/resnet50.a1_in1k"),
    },
    defaults={
        "backbone": "vgg16_bn",
        "teacher": "shared",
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
    unused=frozenset({"echoes"}),
    length=RunLength(epochs=3000, epochs_by_layout={"RSOC buildings": 1500}),
    adapts_to_data=False,
    weight_spread=0.01,
    validation_pixels=float("inf"),
)
PRESETS = {"fast": _FAST, "paper": _PAPER}
DEFAULT_PRESET = "fast"


def preset_of(architecture: Architecture) -> str:
    """The name of the preset that trains networks of this kind."""
    return next(name for name, preset in PRESETS.items() if preset.heads == architecture.heads)
