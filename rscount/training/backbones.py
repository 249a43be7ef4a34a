"""The layers that each backbone of a recipe stands for."""

from rscount.model.architecture import Architecture, Branch, LayerSpec
from rscount.training.recipe import Recipe

Groups = tuple[tuple[str, ...], ...]


def _groups(*texts: str) -> Groups:
    return tuple(tuple(text.split()) for text in texts)


def _stages(kind: str, widths: tuple[int, int, int]) -> Groups:
    """A ResNet's first three stages."""
    return tuple(
        (f"{kind}{width}{'/2' if stage else ''}", *[f"{kind}{width}"] * (blocks - 1))
        for stage, (width, blocks) in enumerate(zip(widths, (3, 4, 6), strict=True))
    )


_FAST = Architecture(
    shared=("conv32/2", "pool"),
    teacher=Branch(
        _groups("conv48 conv48", "pool conv96 conv96", "pool conv160 conv160"), 48, (48,)
    ),
    student=Branch(_groups("conv32", "pool conv48 conv48", "pool conv64 conv64"), 32, (16,)),
    heads="peaks",
)
_VGG = (
    ("conv64", "conv64", "pool"),
    _groups("conv128 conv128", "pool conv256 conv256 conv256", "pool conv512 conv512 conv512"),
)
_PAPER = {
    "vgg16_bn": _VGG,
    "vgg16": _VGG,
    "resnet34": (("stem64/2", "widepool"), _stages("basic", (64, 128, 256))),
    "resnet50": (("stem64/2", "widepool"), _stages("bottleneck", (256, 512, 1024))),
}


def architecture_for(recipe: Recipe) -> Architecture:
    if recipe.backbone == "fast":
        return _FAST
    shared, groups = _PAPER[recipe.backbone]
    narrow = tuple(
        tuple(word for wide in group for word in _student_layers(wide, recipe)) for group in groups
    )
    head = round(256 * recipe.student_width)
    return Architecture(
        shared, Branch(groups, 256, (256,)), Branch(narrow, 0, (head, head)), "proposals"
    )


def margin_for(recipe: Recipe) -> int:
    """Pixels of context that bring a patch's points in line with a whole-image pass.

    For VGG this is the whole receptive field, so the two are equal.
    """
    return {"fast": 48, "resnet34": 128, "resnet50": 128}.get(recipe.backbone, 80)


def _student_layers(word: str, recipe: Recipe) -> list[str]:
    layer = LayerSpec.parse(word)
    if not layer.channels:
        return [word]
    channels = max(1, round(layer.channels * recipe.student_width))
    halves = "/2" if layer.stride == 2 else ""
    if layer.kind == "conv" or recipe.student_residuals:
        return [f"{layer.kind}{channels}{halves}"]
    # Without residuals, only a block's 3×3 convolutions remain.
    if layer.kind == "basic":
        return [f"conv{channels}{halves}", f"conv{channels}"]
    return [f"conv{max(1, channels // 4)}{halves}"]
