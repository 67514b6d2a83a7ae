"""Finds secrets by the name before them, as in `password=...` or `Invalid token '...'`."""

import re

from acctsched.core.secret_shapes import MASK

# A quote may be escaped, as in JSON within JSON, in a URL or in HTML.
_QUOTE = r"""(?:\\{0,7}["'`]|%2[27]|&quot;|&\#(?:34|39|x27);)"""
# The pattern is matched against lower case, which is much faster than ignoring case.
_NAME = re.compile(
    rf"""(?P<name> password|passwd|passphrase|passcode|pwd|secret|token|signature|credential
      |authorization|cookie|bearer|basic|sessionid|session_id|sessid|key
      |auth|jwt|otp|pass|pin|pw|session|sid|sig|\[parameter
    ) (?P<plural>s)? (?:[_-]?(?:value|hash|string|base|confirm(?:ation)?|\d))?
    (?: (?P<field> {_QUOTE}\]?[ ]{{0,40}}(?:=>|[=:]|%3[ad]) | [ ]{{0,40}}(?:=>|=(?!=)) | %3[ad]
                 | \)= | {_QUOTE},(?=\s?b?{_QUOTE}) | >(?=[^<]{{1,500}}</) )
      | (?:[ ](?:is|was|provided|given|supplied|used|value|header))?
        (?: (?P<colon>[ ]?:(?![:/])) | [ ] | %20 )
    ) [ \t]{{0,40}}""",
    re.VERBOSE,
)
# These also occur inside other words and in plain sentences.
_WEAK_NAMES = {"auth", "jwt", "otp", "pass", "pin", "pw", "session", "sid", "sig"}
# People choose these, so even a plain word may be one.
_CHOSEN = {"password", "passwd", "passphrase", "passcode", "pwd", "pw", "pass", "secret"}
_SECRET_KIND_OF_KEY = re.compile(
    r"(?:api|app|access|account|auth|client|encryption|invalid|license|master|private|secret"
    r"|signing) ?$"
)
_PLAIN_KIND_OF_KEY = re.compile(
    r"(?:cache|foreign|group|idempotency|issue|lock|object|partition|primary|project|public|routing"
    r"|row|s3|sort|unique)[_-]?$"
)
_COUNT = re.compile(r"\d{1,9}\b")
# A status may follow a URL that ends in a name, as in `"https://a.example/token": 503 Service`.
_STATUS = re.compile(r"[1-5]\d\d [A-Z]")
_FLAG = re.compile(r"--[a-z-]*$")

_SCHEME = re.compile(r"(?:bearer|basic|token) ", re.IGNORECASE)
_ANY_SCHEME = re.compile(rf"(?i:{_SCHEME.pattern})|[A-Z][A-Za-z-]{{1,20}} (?=\S{{0,40}}[\d*])")
_NOTHING = re.compile(r"\*\*\*|(?:None|null|[Tt]rue|[Ff]alse|undefined)(?![^\s\"'&,;.)}\]])")
_WORD_END = r"(?=[.,:;!?)]{0,2}(?:[\s\"'\\]|$))"
_REASON = re.compile(
    r"(?:[a-z]{1,15}_){0,2}(?:blank|cannot|denied|does|empty|error|expired|failed|field|has"
    r"|incorrect|invalid|is|malformed|mismatch|missing|must|no|not|required|revoked|should|the"
    rf"|this|too|unauthorized|unknown|wrong)(?:_[a-z]{{1,15}}){{0,2}}{_WORD_END}",
    re.IGNORECASE,
)
# What follows a name in a sentence: a word, a status, another error, a URL or a path.
_SENTENCE = re.compile(
    rf"""(?:[A-Za-z][a-z]{{0,14}}|(?:[A-Z][a-z]{{2,15}}){{2,4}}|[A-Z]{{1,8}}|[1-5]\d\d){_WORD_END}
    | [A-Za-z.]{{1,60}}(?:\(|Error\b|Exception\b) | https?:// | \.?/[a-z]{{2,15}}/
    | [^\w(+/~-](?![^\s\d]{{0,40}}\d) | -\s""",
    re.VERBOSE,
)
_SHORT = re.compile(r"[^\s\"']{0,5}(?:[\s\"']|$)|\(")

_STRING = rf"(?P<quote>{_QUOTE})(?P<text>(?:(?!(?P=quote))(?:\\{{3}}.|\\.|.))*+)"
_QUOTED = re.compile(rf"[bfru]?{_STRING}", re.DOTALL)
_OPENING_BRACKET = re.compile(r"[\w.]{0,60}\(|[\[{]")
# A repr such as `SecretStr('...')` keeps its class's name.
_CALL = re.compile(rf"[\w.]*\((?:\w{{1,40}}=|b?{_QUOTE}|\*\*\*)")
_BRACKET = re.compile(rf"{_STRING}(?P=quote)?|(?P<opens>[(\[{{])|(?P<closes>[)\]}}])", re.DOTALL)
# A bare value goes on through punctuation, unless another field or the end of a string follows.
_BARE = re.compile(
    r"""(?: (?!%26|</)[^\s"'&,;\\)\]}] | ["'](?=\w) | \\(?![nr"'\\])
    | [&,;)\]}]{1,9}+(?![\w.\[\]-]{1,40}=|[\s"'\\]|$) )++""",
    re.VERBOSE,
)
_COOKIES = re.compile(r"""(?:[^\s"'\\]|(?<=;)[ ]|(?<==)"[^"\s]*+"?)++""")

_LITERAL = re.compile(r"""(["'])(?:(?!\1)[^\\\n]|\\.)*+\1?""")
_OUTSIDE_BRACES = re.compile(r"(\{[\w.!]*+\})|\{?[^{]*+")


def is_secret_name(name: str) -> bool:
    return mask_named(f"{name}=x").endswith(MASK)


def mask_named_in_code(code: str) -> str:
    """Like `mask_named`, for source code. Only a literal can hold a secret there."""

    def mask_literal(literal: re.Match[str]) -> str:
        return _OUTSIDE_BRACES.sub(lambda part: part[1] or mask_named(part[0]), literal[0])

    return _LITERAL.sub(mask_literal, mask_named(code, only_quoted=True))


def mask_named(text: str, *, only_quoted: bool = False) -> str:
    """Mask each value that follows the name of a secret."""
    # Some other characters change their length with their case.
    lower = (text if text.isascii() else text.encode("ascii", "replace").decode()).lower()
    masked: list[str] = []
    end = 0
    for found in _NAME.finditer(lower):
        if found.start() >= end and _names_a_secret(text, found):
            start, stop = _find_secret(text, found, only_quoted) or (0, 0)
            if start < stop:
                masked += text[end:start], MASK
                end = stop
    return "".join([*masked, text[end:]]) if masked else text


def _before(found: re.Match[str]) -> str:
    return found.string[max(0, found.start() - 24) : found.start()]


def _names_a_secret(text: str, found: re.Match[str]) -> bool:
    name, before, start = found["name"], _before(found), found.start()
    if before.endswith("/") and _STATUS.match(text, found.end()):
        return False
    is_camel_case = text[start].isupper() and text[start - 1 : start].islower()
    if name == "key":
        is_compound = is_camel_case or before.endswith(("_", "-"))
        return bool(_SECRET_KIND_OF_KEY.search(before)) or (
            is_compound and not _PLAIN_KIND_OF_KEY.search(before)
        )
    if name in _WEAK_NAMES:
        is_whole_word = is_camel_case or not before[-1:].isalpha()
        return is_whole_word and bool(found["field"] or (found["colon"] and found[0][-1] == " "))
    # A number of tokens is a count, as in `max_tokens=100`.
    return not (name == "token" and found["plural"] and _COUNT.match(text, found.end()))


def _find_secret(text: str, found: re.Match[str], only_quoted: bool) -> tuple[int, int] | None:
    """Where the value after a name begins and ends, unless it is plainly no secret."""
    name, at = found["name"], found.end()
    if quoted := _QUOTED.match(text, at):
        return None if _is_plain_quote(text, quoted.start("text"), found) else quoted.span("text")
    if only_quoted:
        return None
    if name == "authorization" and (scheme := _ANY_SCHEME.match(text, at)):
        at = scheme.end()
    if _NOTHING.match(text, at) or (not found["field"] and _is_plain(text, at, found)):
        return None
    if bracket := _OPENING_BRACKET.match(text, at):
        closing = _closing_bracket(text, bracket.end())
        # A generated password may have brackets anywhere.
        rest = _BARE.match(text, closing + 1)
        if not rest and (len(bracket[0]) == 1 or _CALL.match(text, at)):
            return bracket.end(), closing
        return at, rest.end() if rest else closing + 1
    if scheme := _SCHEME.match(text, at):
        at = scheme.end()
    value = (_COOKIES if name == "cookie" else _BARE).match(text, at)
    return value.span() if value else None


def _is_plain(text: str, at: int, found: re.Match[str]) -> bool:
    """Whether a name is only part of a sentence, as in `Invalid token: expired`."""
    name, before = found["name"], _before(found)
    if (reason := _REASON.match(text, at)) and not (name in _CHOSEN and "_" in reason[0]):
        return True
    if not found["colon"]:
        is_flag = _FLAG.search(before) and name not in ("basic", "bearer")
        return not is_flag and bool(_SENTENCE.match(text, at) or _SHORT.match(text, at))
    is_compound = before.endswith(("_", "-")) or (name == "key" and before[-1:].isalpha())
    is_label = name in _CHOSEN or name == "authorization" or is_compound
    return not is_label and bool(_SENTENCE.match(text, at))


def _is_plain_quote(text: str, at: int, found: re.Match[str]) -> bool:
    if found["field"] or found["name"] in _CHOSEN:
        return False
    return bool(_REASON.match(text, at)) if found["colon"] else _is_plain(text, at, found)


def _closing_bracket(text: str, at: int) -> int:
    depth = 1
    for found in _BRACKET.finditer(text, at):
        depth += bool(found["opens"]) - bool(found["closes"])
        if not depth:
            return found.start()
    return len(text)
