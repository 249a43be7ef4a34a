"""The sizes past which input is refused. docs/inputs.md lists them for users."""

SCENE_SIDE = 4_000_000
"""Pixels, in the file and at the model's scale."""
SCENE_BANDS = 512
FILE_BLOCK_BYTES = 2**30
"""One decoded tile or strip, which GDAL holds whole."""
ENLARGEMENT = 2.5
"""How much coarser than the model's pixels a scene's may be."""
REDUCTION = 500
TILE_SIZE = 4096
PICTURE_SIDE = 8192
LABEL_FILE_BYTES = 2**30
CLASSES = 256
PLOTS = 10_000
COMPARED_RADIUS = 500
"""Metres from a point to its known object."""
COMPARED_PAIRS = 20_000_000
"""Of a point and a known object that may match."""
MODEL_BYTES = 2**29
CARD_BYTES = 2**20
