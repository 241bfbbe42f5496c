"""Names of speakers and sites, and safe display of untrusted text."""

import re
import unicodedata

from streamverify.errors import StreamVerifyError

MAX_NAME_CHARACTERS = 64
_CONTROL_CATEGORIES = frozenset({"Cc", "Cs", "Zl", "Zp"})
_DIRECTION_OVERRIDES = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
# Soft hyphen, zero-width space, direction marks, word joiner and byte-order mark. Joiners and
# variation selectors stay in a name, because Persian, Indic scripts and emoji need them.
_STRAY_CHARACTERS = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
# Unicode's Default_Ignorable_Code_Point property, and the blank Braille pattern.
_INVISIBLE_CHARACTERS = re.compile(
    "[\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)


def normalize_name(name: str) -> str:
    """The name in NFC, without surrounding whitespace or stray zero-width characters."""
    return unicodedata.normalize("NFC", _STRAY_CHARACTERS.sub("", name).strip())


def validate_name(name: str) -> str:
    """Return the normalized name, or raise if it is blank, too long or has control characters.

    >>> validate_name("\\ufeff ada\\u200b ")
    'ada'
    """
    name = normalize_name(name[: 8 * MAX_NAME_CHARACTERS])
    if sanitize_text(name) != name:
        raise StreamVerifyError(f"the name {name!a} contains control characters")
    if not compute_name_key(name) or len(name) > MAX_NAME_CHARACTERS:
        raise StreamVerifyError(f"a name must have 1 to {MAX_NAME_CHARACTERS} visible characters")
    return name


def compute_name_key(name: str) -> str:
    """Equal for names that differ only in case, composition, spacing or invisible characters.

    >>> compute_name_key("ZOE\\u0308\\u200d") == compute_name_key("zo\\u00eb")
    True
    """
    visible = " ".join(_INVISIBLE_CHARACTERS.sub("", name).split())
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", visible).casefold())


def sanitize_text(text: str) -> str:
    """Replace each character that could control a terminal with U+FFFD."""
    return "".join(
        "\ufffd"
        if unicodedata.category(character) in _CONTROL_CATEGORIES
        or character in _DIRECTION_OVERRIDES
        else character
        for character in text
    )
