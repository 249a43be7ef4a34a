"""Everything that rscount raises on purpose. Each message is one line that says what to do."""

from rscount.redaction import redact


class RscountError(Exception):
    """Input that rscount cannot use."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class SceneError(RscountError):
    """A raster cannot be read, or does not suit the model."""


class ConnectionLostError(SceneError):
    """A remote raster stopped answering; the same run may work later."""


class LabelError(RscountError):
    """Labels or a vector layer cannot be read, or do not fit the imagery."""


class ModelError(RscountError):
    """A model file cannot be used."""


class OutputError(RscountError):
    """A result cannot be written or put in place."""


class SettingError(RscountError):
    """An option or a recipe has a value that cannot work."""


class MissingExtraError(RscountError):
    """The job needs an optional dependency that is not installed."""


def reason(error: BaseException) -> str:
    """The first line of the deepest cause, which is where GDAL puts what went wrong."""
    while error.__cause__ is not None:
        error = error.__cause__
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return redact(text.splitlines()[0]).rstrip(".")[:300]
