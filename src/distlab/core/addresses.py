"""Show a URL without the password or the signature that it may hold."""

import re
from itertools import groupby
from urllib.parse import unquote

# A password may itself hold / or @, as cloud keys do, so it runs to the last @.
_PASSWORD = re.compile(r"://[^/:@]*:(.+)@")
_TOKEN = re.compile(r"https?://([^/:@]+)@")
_QUERY = re.compile(r"://[^?]*\?(.*=.*)")
HIDDEN = "***"


def has_password(url: str) -> bool:
    return bool(_PASSWORD.search(url))


def hide(url: str, text: str | None = None) -> str:
    """Return `text`, or else the URL itself, with the URL's secrets replaced."""
    found = [match for pattern in (_PASSWORD, _TOKEN, _QUERY) if (match := pattern.search(url))]
    if text is None:
        secret = {place for match in found for place in range(*match.span(1))}  # they may overlap
        runs = groupby(enumerate(url), key=lambda pair: pair[0] in secret)
        return "".join(HIDDEN if hidden else "".join(dict(run).values()) for hidden, run in runs)
    text = text.replace(url, hide(url))
    for word in (match[1] for match in found):
        # A parser that trips over a / in a password quotes the part before it.
        for piece in (word, unquote(word), *re.split("[/@#?&]", word)):
            if piece:
                text = re.sub(rf"(?<!\w){re.escape(piece)}(?!\w)", HIDDEN, text)
    return text
