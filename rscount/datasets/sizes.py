"""Labels that state the size of the image that they were drawn on."""

from rscount.datasets.types import Objects
from rscount.errors import LabelError
from rscount.imagery.scene import Scene


def rescaled(objects: Objects, width: float | None, height: float | None, scene: Scene) -> Objects:
    """The objects in the pixels of an image that may have been resized since it was labelled."""
    if not width or not height or scene.has_exif_rotation:
        return objects
    across, down = scene.width / width, scene.height / height
    if abs(across / down - 1) > 0.02:
        raise LabelError(
            f"The labels of {scene.name} were drawn on a {width:g} × {height:g} px image, but it "
            f"is {scene.width} × {scene.height} px. Use the image that was labelled."
        )
    return Objects(objects.xy * (across, down), objects.classes, objects.sizes * across)
