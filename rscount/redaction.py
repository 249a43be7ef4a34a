"""Taking passwords and tokens out of addresses, and out of messages that hold them."""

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


def redact(text: str) -> str:
    """`text`, an address or a whole message, without any login, query or database password."""
    text = _OPTIONS_FORM.sub(lambda found: "/vsicurl/" + unquote(found[1]), text)
    text = _LOGIN.sub(r"\1", text)
    text = _QUERY.sub(r"\1", text)
    text = _BARE_QUERY.sub("", text)
    return _DATABASE_PASSWORD.sub(r"\1=…", text)
