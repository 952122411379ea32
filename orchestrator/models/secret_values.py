"""Finds a secret that was typed into a text, such as an override or a variable's value."""

import re

# A long user name with no password is a token, as git hosts take it.
_URL_LOGIN = re.compile(r"://(?:[^\s/:@]*:(?!\$)[^\s/@]+|[\w-]{20,})@")
# NAME=VALUE, NAME: VALUE in a mapping, and --NAME VALUE.
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?:(?P<flag>--[\w-]+)\s+|(?P<name>[\w-]+)["']?\s*[=:]\s*)"""
    r"""(?=["']?(?P<value>[^\s"',&}]{1,200}))"""
)
# Stricter than for a variable's name, since trainers have many settings such as eos_token.
_SECRET_NAME = re.compile(
    r"(?i:(?:api|access|private|secret|wandb)[_-]?key|secret|passw(?:or)?d"
    r"|^-*token|(?:hf|hub|api|auth|access|bearer)[_-]?token)$"
    r"|(?<!EOS|BOS|PAD)_TOKEN$"
)
# A reference, a path, the next flag, or what servers without a login are given.
_NO_SECRET = re.compile(
    r"[$/~]|--|os\.(?:environ|getenv)|(?:null|none|true|false|empty|dummy)\W*$", re.IGNORECASE
)


def find_secret(text: str) -> str | None:
    """Words for a message, which never hold the secret itself."""
    if _URL_LOGIN.search(text):
        return "the login in a URL"
    for match in _ASSIGNMENT.finditer(text):
        name = match["flag"] or match["name"]
        if _SECRET_NAME.search(name) and not _NO_SECRET.match(match["value"]):
            return f"the value of {name}"
    return None
