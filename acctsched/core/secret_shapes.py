"""Finds secrets by how they look: parts of URLs, known kinds of key, and long random runs."""

import functools
import re

MASK = "***"

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
# These ids are as long and as random as keys: UUIDs, ObjectIds, ULIDs and Stripe's kind.
_LONG_ID = re.compile(
    rf"""(?<![A-Za-z0-9])(?:{_UUID} | [4-7][0-9a-f]{{23}} | 0[0-9A-HJKMNP-TV-Z]{{25}}
    | (?:acct|card|ch|cus|evt|in|msg|order|org|pi|pm|price|prod|req|seti|sub|txn|user)
      _[A-Za-z0-9]{{1,27}}
    )(?![A-Za-z0-9])""",
    re.VERBOSE,
)

# No pattern scans past the next "://", so that a text full of URLs takes linear time.
_USER_INFO = re.compile(
    r"""://(?! [\w-]++\.[\w.-]++:\d{1,5}[/?] )  # a host and port, with an "@" in the path
    (?: (?: (?=[^\s:]{0,40}\d)[\w.~%-]{16,}+: | ([^\s/:@"]*+:) )  # a long user name may be the key
        (?:(?!://|"[,:}\]])\S)+ | [\w.~%-]{16,}+ )(?=@)""",
    re.VERBOSE,
)
# urllib3's errors give a URL without its host.
_URL = re.compile(r"""(?:://|url: /)(?:(?!://)[^\s?"'<>\\])*+""")
_SECRET_PATH_SIGN = re.compile("hook|hc-ping", re.IGNORECASE)
_PLAIN_SEGMENT = re.compile(r"(?:[a-z]{0,15}|v?\d{1,20})[).,:;]*")
_PARAMETER = re.compile(
    r"""([?&](?:amp;)?([\w.\[\]%-]{1,80}+)=)([^\s&"'<>\\]*[^\s&"'<>\\).,:;])""",
)
_HOST = r"[a-z0-9.-]{1,80}\.[a-z]{2,7}"
_PLAIN_VALUE = re.compile(
    rf"[\d.:,TZ+-]{{1,25}}|[A-Za-z][a-z]{{0,11}}|{_HOST}|{_LONG_ID.pattern}", re.VERBOSE
)
_SECRET_PARAMETERS = {"key", "code", "state", "ticket"}

_PRIVATE_KEY = re.compile(
    r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,9}-----)(?:(?!-----END)[\s\S])++"
)
_KNOWN_KEY = re.compile(
    r"""(?: sk_live_ | sk_test_ | rk_live_ | rk_test_ | whsec_ | gh[opsru]_ | github_pat_ | glpat-
    | xox[a-z]- | shp(?:at|ca|pa|ss)_ | sk-(?=[\w-]{16}) | AIza | ya29\. | eyJ
    | access-(?:production|sandbox|development)- | pat-(?:na|eu)\d-
    | AKIA(?=[A-Z0-9]{16}) | ASIA(?=[A-Z0-9]{16}) | T[A-Z0-9]{8,12}/B[A-Z0-9]{8,12}/
    )[\w-]{5,}+(?:\.[\w-]++)*+""",
    re.VERBOSE | re.ASCII,
)

# Shorter runs are far more often ids than keys.
_SHORTEST_KEY = 20
_RUN = re.compile(rf"[\w+/-]{{{_SHORTEST_KEY},}}+={{0,6}}", re.ASCII)
_DOMAIN = re.compile(r"(?:\.[a-z0-9-]{1,63}){0,6}\.[a-z]{2,12}(?![\w-])")
_FILE_PATH = re.compile(r"/(?:Users|app|data|etc|home|mnt|nix|opt|private|root|srv|tmp|usr|var)/")
_PATH_SIGN = re.compile(r"(?:^|/)[a-z]{3,}(?:/|$)|[_-]")
_PIECE = re.compile("[A-Za-z0-9]+")
_SHORT_WORD = re.compile(r"\d+|[A-Za-z][a-z]{0,11}\d{0,4}|[A-Z]{1,12}")
_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_UNPRONOUNCEABLE = re.compile(
    r"[^aeiouy]{5}|q[^ul]|j[^aeiouys]|[vz][^aeiouy]|[^aeiouy][jxz]|[^aeiouy]{4}$|.{21}"
)
_HEX = re.compile("[0-9a-fA-F]{20,}")


def mask_user_info(text: str) -> str:
    """Mask the password in each URL, or a user name that is long enough to be a token."""
    return _USER_INFO.sub(rf"://\1{MASK}", text) if "@" in text else text


def mask_private_keys(text: str) -> str:
    if "PRIVATE KEY" not in text:
        return text
    return _PRIVATE_KEY.sub(rf"\1{MASK}", text)


def mask_shapes(text: str) -> str:
    if "=" in text:
        text = _PARAMETER.sub(_mask_parameter, text)
    # This test is much faster than a search with _SECRET_PATH_SIGN.
    if "hook" in (lower := text.lower()) or "hc-ping" in lower:
        text = _URL.sub(_mask_webhook, text)
    return _RUN.sub(_mask_run, _KNOWN_KEY.sub(_mask_known_key, text))


def _mask_parameter(found: re.Match[str]) -> str:
    start, name, value = found.groups()
    is_plain = name.lower() not in _SECRET_PARAMETERS and _PLAIN_VALUE.fullmatch(value)
    return found[0] if is_plain else start + MASK


def _mask_webhook(found: re.Match[str]) -> str:
    """Whoever knows a webhook's path can call it, however short its segments are."""
    segments = found[0].split("/")
    for number, segment in enumerate(segments, 1):
        if _SECRET_PATH_SIGN.search(segment):
            rest = (each if _PLAIN_SEGMENT.fullmatch(each) else MASK for each in segments[number:])
            return "/".join([*segments[:number], *rest])
    return found[0]


def _mask_known_key(found: re.Match[str]) -> str:
    before = found.string[max(0, found.start() - 3) : found.start()]
    is_inside_word = before[-1:].isalpha() and "%" not in before and "\\" not in before
    return found[0] if is_inside_word else MASK


def _mask_run(found: re.Match[str]) -> str:
    run = found[0]
    if _FILE_PATH.match(run) and not found.string[found.start() - 1 : found.start()].isalnum():
        return run
    if "/" not in run.lstrip("/") and run.islower() and _DOMAIN.match(found.string, found.end()):
        return run
    if "/" in run and "+" not in run and _PATH_SIGN.search(run):
        return "/".join([MASK if _is_random(each) else each for each in run.split("/")])
    return MASK if _is_random(run) else run


def _is_random(run: str) -> bool:
    if len(run) < _SHORTEST_KEY:
        return False
    pieces = _PIECE.findall(_LONG_ID.sub("", run))
    return sum(len(piece) + 1 for piece in pieces if not _is_readable(piece)) > _SHORTEST_KEY


@functools.lru_cache(maxsize=256)
def _is_readable(piece: str) -> bool:
    """Whether letters and digits read as a number or as words, such as `OAuth2PasswordBearer`."""
    if _SHORT_WORD.fullmatch(piece) or len(set(piece)) < 3:
        return True
    if _HEX.fullmatch(piece):
        return False
    parts = _PART.findall(piece)
    words = [part for part in parts if len(part) > 2 and _is_word(part)]
    numbers = sum(map(str.isdigit, parts))
    in_words = sum(map(len, words)) / len(piece)
    return numbers <= 2 and len(piece) >= 3.2 * len(parts) and in_words > 0.6


def _is_word(part: str) -> bool:
    return part.isalpha() and not _UNPRONOUNCEABLE.search(part.lower())
