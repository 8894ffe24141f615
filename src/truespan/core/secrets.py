"""Masks the credentials in a text, and keeps the sentence around them.

Each pattern starts at a boundary or repeats within a bound, so time is linear in the text.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from . import settings
from .literals import changed_throughout

MASK = "***"
_Replace = Callable[[re.Match[str]], str]

_PASSWORD = r"pass(?:word|wd|phrase)|(?<![a-z])pwd|_pass"
# How the name of a secret ends. A bare `key` is more often a dict's or a table's.
_NAME = (
    rf"{_PASSWORD}|secret|token|credentials?|authorization|(?<![a-z])auth|(?-i:[A-Z]_KEY)"
    r"|(?:api|access|secret|private|account|subscription|license|signing|encryption|master|auth|app)[ _-]?key"
)
_SCHEME = r"(?:bearer|basic|token|bot|key|api-?key|digest|negotiate) "
_PAIR = (
    rf"""(?i)(?P<name>{_NAME})(?P<between>["']?(?: provided| is)?(?:\ {{0,3}}(?:=>?|:|,)\ {{0,3}}|\ ))"""
    rf"""(?:b?(?P<quote>["'])(?![,}}\]])(?:{_SCHEME})?(?P<quoted>(?:(?!(?P=quote))[^\\\n]|\\.){{1,8192}})"""
    rf"""|(?:{_SCHEME})?(?P<bare>[^\s"'\\&,;<>(){{}}\[\]=][^\s"'\\&,;<>)}}\]]*(?<!\.)))"""
)
_CARD = r"(?:(?:[4-6]\d|2[2-7])\d\d(?:[ -]?\d{4}){3}|3[47]\d\d[ -]?\d{6}[ -]?\d{5})"
# What follows a secret's name in a sentence about it, as in "password: too short".
_REMARK = re.compile(
    r"none|null|true|false|no|not|an?|the|is|too|must|should|cannot|can|may|does|has|field|value|str|string"
    r"|invalid|incorrect|wrong|empty|unknown|please|[a-z]{2,12}(?:ed|ing)|\W*",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(rf"""((?:{_NAME})=)[^\s"'\\&,;]+""", re.IGNORECASE)
_IS_PASSWORD = re.compile(_PASSWORD, re.IGNORECASE).fullmatch
_IS_WORD = re.compile(r"[A-Za-z][a-z]{0,14}[.:!]?").fullmatch


def _looks_random(value: str, shortest: int) -> bool:
    if len(value) < shortest or " " in value or value.startswith(("/", "http")):
        return False
    return len(value) >= 32 or (any(map(str.isdigit, value)) and any(map(str.isalpha, value)))


def _pair(match: re.Match[str]) -> str:
    """The weaker the sign that a value belongs to the name, the more it must look like a secret."""
    group = "bare" if match["quote"] is None else "quoted"
    value, between = match[group], match["between"]
    before = match.string[match.start() : match.start(group)]
    is_password = _IS_PASSWORD(match["name"])
    is_flag = re.search(r"--[\w-]*\Z", match.string[max(match.start() - 24, 0) : match.start()])
    if _REMARK.fullmatch(value) and (group == "bare" or len(value) < 3):
        is_secret = False
    elif "=" in between or is_flag or (":" in between and between[0] in "\"'"):
        is_secret = not value.startswith("--")
    elif ":" in between:
        is_secret = bool(is_password) or (len(value) >= 6 and not _IS_WORD(value))
    else:
        is_secret = _looks_random(value, 6 if is_password else 12)
    if not is_secret:
        # The match may have passed over another pair.
        return before + _ASSIGNMENT.sub(_after_first_group, value)
    is_json_number = group == "bare" and between[0] == '"'
    return before + (f'"{MASK}"' if is_json_number else MASK)


def _card(match: re.Match[str]) -> str:
    digits = [int(each) for each in reversed(match[0]) if each.isdigit()]
    luhn = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return MASK if luhn % 10 == 0 else match[0]


def _after_first_group(match: re.Match[str]) -> str:
    return match[1] + MASK


class _Rule(NamedTuple):
    # A text with none of these, in lower case, cannot match. Looking for them is far quicker than a search.
    hints: list[str]
    pattern: re.Pattern[str]
    replace: _Replace


def _rule(hints: str, pattern: str, replace: _Replace = _after_first_group) -> _Rule:
    """By default the first group stays, and the rest of the match is the secret."""
    return _Rule(hints.split() or [""], re.compile(pattern), replace)


_CREDENTIALS = (
    _rule("private", r"""(-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----)(?:[^-"']|-(?!----))*"""),
    # In a URL: the password, a token in place of the user, a query's secret, and a webhook's path.
    # A URL inside another is percent-encoded.
    _rule("://", r"""(://[^\s:/\["']{0,128}:)(?:[^\s/"']{1,256}|(?!\d+\b)[^\s@"']{1,256})(?=@)"""),
    _rule("://", r"(://)[\w-]{20,256}(?=@)"),
    _rule("=", r"""(?i)([?&](?:key|appid|sig|[\w-]{0,12}signature|code(?==[^\s&]{20}))=)[^\s&#"'\\)]+"""),
    _rule(
        "%3d", rf"""(?i)((?:{_NAME}|%(?:25)?(?:3F|26)(?:key|sig))%(?:25)?3D)(?:(?!%(?:25)?26)[^\s&"'\\)])+"""
    ),
    _rule("%2f%2f", r"(?i)(%3A%2F%2F[\w.-]{0,128}%3A)[\w.~%-]{1,256}?(?=%40)"),
    _rule(
        "hooks /bot",
        r"(hooks\.slack\.com/services/|discord(?:app)?\.com/api/webhooks/|/bot\d{6,12}:)[\w/-]{20,}",
    ),
    # In a connection string that is no URL, and in a command line or the list of its words.
    _rule("@tcp( @unix(", r"""((?<![\w.-])[\w.-]{1,64}:)[^\s"']{1,256}(?=@(?:tcp|unix)\()"""),
    _rule("jdbc:oracle", r"(jdbc:oracle:\w{1,8}:\w{1,64}/)[^\s@]{1,256}(?=@)"),
    _rule("curl", r"""(\bcurl\b.{0,300}?[ '"](?:-u|--user)['", ]{1,4}[^\s:"']{1,64}:)[^\s"']+"""),
    _rule("mysql", r"""(\bmysql(?:dump|admin)?\b.{0,300}?[ '"]-p)[^\s"']+"""),
    _rule("sshpass", r"""(\bsshpass['", ]{1,4}-p['", ]{0,4})[^\s"']+"""),
    # `pass` is also a test's result, so it counts only after a user's name.
    _rule(
        "pass",
        r"""(?i)(\buser(?:name)?["']? ?[=:] ?[^\s,;&]{1,80}[\s,;&]{1,3}["']?pass"""
        r"""(?:["']: ?["']|[=:] ?["']?))[^\s"'\\&,;)}]+""",
    ),
    _rule("pass=", r"""([?&;]pass=|--pass=)[^\s"'\\&,;)]+"""),
    # The names that web servers give to a login's id. A `session_id` is more often a conversation's.
    _rule(
        "sess .sid",
        r"""(?i)(\b(?:j?sessionid|phpsessid|asp\.net_sessionid|connect\.sid)=)"""
        r"""(?-i:(?<!sessionId=))[\w%.:+/-]{16,}""",
    ),
    # Headers.
    _rule("signature=", r"(\bSignature=)[^\s,&\"']{16,}"),
    _rule("bearer", r"(?i)(\bbearer )(?![a-z]{1,14}\b(?![\w~+/=-]|\.\w))[\w.~+/=-]{6,}"),
    _rule("basic", r"(\bBasic )(?=[A-Za-z]{0,40}[0-9=+]|[a-zA-Z]{1,3}[A-Z])[A-Za-z0-9+/]{10,}=*"),
    _rule("cookie", r"""(?i)(cookie["']?[:=] ?b?["']?)[\w.-]{1,64}=[^\n"'\\]*"""),
    _rule("pass pwd secret token credential auth key", _PAIR, _pair),
    _rule("</", rf"(?i)(<([\w:-]{{0,30}}?(?:{_NAME}))>)[^<]{{1,8192}}(?=</\2>)"),
    _rule("auth", r"""([aA]uth=?\(["'][^"']{1,128}["'], ?["'])[^"']{1,256}"""),
    # The forms of well-known keys and tokens.
    _rule(
        "sk- tvly- xai- pplx- nvapi- glpat- pypi- xox xapp- k_live k_test whsec github_pat lsv2 pcsk "
        "ghp_ gho_ ghu_ ghs_ ghr_ hf_ gsk_ r8_ npm_ aiza akia asia ya29. sg. eyj",
        r"()(?<![\w-])(?:(?:sk|tvly|xai|pplx|nvapi|glpat|pypi|xox[a-z]|xapp)-(?=[\w-]*[\dA-Z])[\w-]{8,}"
        r"|(?:[sr]k_(?:live|test)|whsec|github_pat|lsv2|pcsk)_\w{8,}|(?:gh[pousr]|hf|gsk|r8|npm)_[^\W_]{16,}"
        r"|AIza[\w-]{8,}|A[KS]IA[A-Z0-9]{16}\b|(?:ya29|SG)\.[\w.-]{20,}|eyJ[\w-]{8,}\.[\w-]{2,}\.[\w-]*)",
    ),
    _rule("", rf"(?<![\w.-]){_CARD}(?![\w-])", _card),
)
# The users' data that LangChain, pydantic, SQLAlchemy and PostgreSQL quote in their errors. It is content.
_QUOTED_VALUES = (
    _rule(
        "troubleshooting",
        r"(?s)(Invalid json output: |Could not parse LLM output: | from completion | arguments:\n\n)"
        r".{1,4000}?(?=\. Got: |\n\nare not valid JSON|\nFor troubleshooting)",
    ),
    _rule("input_value=", r"(input_value=).{1,200}?(?=, input_type=)"),
    _rule("[parameters:", r"(\[parameters: )(?:.*?(?=\](?:\\n|\n|\Z))|.*)"),
    _rule(
        "key failing",
        r"(Key \([\w, ]{1,100}\)=\(|Failing row contains \().{1,1000}?(?=\)(?: already| is |\.))",
    ),
)


# Most text has no hint of any rule. A card's number has no word to go by.
_HINTS = {hint for rule in _CREDENTIALS + _QUOTED_VALUES for hint in rule.hints if hint}
_find_hint = re.compile("|".join(map(re.escape, sorted(_HINTS)))).search
_find_card = re.compile(r"[2-6]\d{3}[ -]?\d{4}").search

# The environment as it last was, and the secrets in it.
_environment: tuple[object, list[str]] = (None, [])
# The hashes of texts that masking left as they were. Tools and earlier messages recur in each call.
_without_secrets: set[int] = set()
_MAX_REMEMBERED = 4096


@functools.lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    return re.search(rf"(?i)(?:{_NAME})\Z", name[-40:]) is not None


def _values_from_environment() -> list[str]:
    """Longest first. A path or a short word, such as `postgres`, stands in too many ordinary reasons."""
    global _environment
    raw = getattr(os.environ, "_data", os.environ)  # reading the mapping itself decodes each variable
    if raw != _environment[0]:
        values = (value.strip() for name, value in dict(os.environ).items() if is_secret_name(name))
        kept = [value for value in values if len(value) >= 8 and not _IS_WORD(value) and value[0] != "/"]
        _environment = dict(raw), sorted(kept, key=len, reverse=True)
        _without_secrets.clear()
    return _environment[1]


def masked(text: str) -> str:
    """The text without credentials, unless `scrub` is off. With capture off, without quoted values too."""
    return _masked(text, _values_from_environment()) if settings.current.scrub else text


def any_has_secret(texts: Iterable[str]) -> bool:
    """Whether `masked` would change one of these, were `scrub` on."""
    values = _values_from_environment()
    return any(_masked(text, values) != text for text in texts)


def _masked(text: str, values: list[str]) -> str:
    key = str.__hash__(text) + settings.current.capture_content
    if key in _without_secrets:
        return text
    has_hint = "\\" in text or _find_hint(text.lower()) or _find_card(text)
    may_have_secret = has_hint or any(value in text for value in values)
    if may_have_secret and (clean := changed_throughout(_masked_as_it_stands, text)) != text:
        return clean
    if len(_without_secrets) >= _MAX_REMEMBERED:
        _without_secrets.clear()
    _without_secrets.add(key)
    return text


def _masked_as_it_stands(text: str) -> str:
    for value in _values_from_environment():
        text = text.replace(value, MASK)
    lower = text.lower()
    rules = _CREDENTIALS if settings.current.capture_content else _QUOTED_VALUES + _CREDENTIALS
    for hints, pattern, replace in rules:
        if any(hint in lower for hint in hints):
            text = pattern.sub(replace, text)
    return text
