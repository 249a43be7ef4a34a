"""The colours of classes, chosen to stand out over imagery."""

COLOURS = ("#ffd400", "#00e5ff", "#ff4fd8", "#ff7a1a", "#7dff4f", "#ffffff", "#9d8cff", "#ff3b3b")


def class_colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]
