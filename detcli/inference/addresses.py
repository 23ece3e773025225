"""The URLs of network streams, and how to name one without its password."""

import re

SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")  # two letters or more, as C:// is a drive
# These tell a recorder's cameras apart. Any other value may be a password or a token.
HARMLESS = frozenset(("action", "camera", "channel", "resolution", "stream", "subtype"))


def is_url(text: str) -> bool:
    """Whether it starts as one."""
    return SCHEME.match(text) is not None


def without_secrets(url: str) -> str:
    """The URL less its user and password, and with `***` for the values of its parameters."""
    scheme = found[0] if (found := SCHEME.match(url)) else ""
    # At the last @, as people paste passwords that hold @, / or ? unescaped.
    before, _, rest = url.removeprefix(scheme).rpartition("@")
    if "=" in before and re.search("[/?#]", before):
        return f"{scheme}***"  # that @ may as well lie within a parameter's value

    def masked(pair: re.Match[str]) -> str:
        harmless = pair[1].lower() in HARMLESS and re.fullmatch("[A-Za-z0-9]*", pair[2])
        return pair[0] if harmless else f"{pair[1]}=***"

    return scheme + re.sub(r"([^/?&;=]*)=([^&]*)", masked, rest)
