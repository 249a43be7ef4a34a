"""Everything that rscount raises on purpose. Each message is one line that says what to do."""

import re
from urllib.parse import unquote

_OPTIONS_FORM = re.compile(r"/vsicurl\?(?:\S*?&)?url=([^&\s]*)(?:&\S*?(?=[.,:;'\")]*(?:\s|$)))?")
"""GDAL's `/vsicurl?option=…&url=…`, whose options may be headers and cookies."""
_LOGIN = re.compile(
    r"(://|/vsicurl(?:_streaming)?/(?!\w+://))"
    r"(?:[^\s/?]*@|[^\s/:@?]+:(?!\d+[/?]|[/\\])\S*@)"  # The second is a password with / or ?.
)
_QUERY = re.compile(r"(://[^\s?#]*)[?#]\S*?(?=[.,:;'\")]*(?:\s|$))")
_BARE_QUERY = re.compile(r"(?<=\w)\?[\w.%-]+=\S*?(?=[.,:;'\")]*(?:\s|$))")
"""GDAL often names a URL by its last part alone."""
_DATABASE_PASSWORD = re.compile(r"""(?i)\b(password|pwd|api_key)=(?:'[^']*'|[^\s;,'"]*)""")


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


def redact(text: str) -> str:
    """`text`, an address or a whole message, without any login, query or database password."""
    text = _OPTIONS_FORM.sub(lambda found: "/vsicurl/" + unquote(found[1]), text)
    text = _LOGIN.sub(r"\1", text)
    text = _QUERY.sub(r"\1", text)
    text = _BARE_QUERY.sub("", text)
    return _DATABASE_PASSWORD.sub(r"\1=…", text)
