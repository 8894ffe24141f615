"""Reads what a tool returned, as a value or as its JSON or `repr`, for the signs of failure in `signs`.

Only the top level and the start of the text are read, and none of the value's own code runs.
"""

from __future__ import annotations

import inspect
import json
import re
from functools import lru_cache
from typing import Any, NamedTuple

from . import guard, settings, signs
from .error_types import TOOL_ERROR
from .hooks import call_hook, inside_hook
from .outcomes import SUCCESS, UNKNOWN, Outcome, Verdict, failure, read_outcome, verdict_for
from .reprs import ARGUMENTS, CLASS, fields_of
from .values import is_a, is_word, stored_fields

# Longer text is a result and no error, and parsing it would cost many times its size.
_MAX_PARSED = 1_000_000
# Text of more than twice this length is parsed only if this much of its start or end has a hint.
_ENDS = 300
_HINT = re.compile(
    r"""error(?!\w*["']?[:=] ?(?:null|none|false|\[\]))|fail|(?:success|ok)\W+false|code\W+[1-9]"""
)
_SERIALISED = re.compile(r"""\s{0,20}(?:[{\["]|\((?:False|None), |(?:\w{1,80}\()?\w{1,80}=)""")
# A mapping with more keys is data, and no envelope.
_MAX_KEYS = 32
_MAX_WRAPPERS = 10
_NAME_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")


class _Sign(NamedTuple):
    is_clear: bool
    reason: object = None
    # Whether it rests on a status, which may be that of the thing that was looked up.
    is_status: bool = False


_WEAK = _Sign(False)
_NO_SUCCESS = "it returned that it did not succeed"


def verdict_of_result(tool_name: str, result: object, found: Verdict | None = None) -> Verdict:
    """The verdict for a tool call that returned: a success, an error, or `UNKNOWN` with no reason.

    `found` is a failure in the framework's own form, which comes first. `classify` has the last word.
    """
    if (classified := _classified(tool_name, result)) is not None:
        return classified
    if found is not None:
        return found
    sign = _sign(result, _is_named(tool_name, signs.QUOTING_TOOL), _MAX_WRAPPERS)
    if sign is None:
        return SUCCESS
    if not sign.is_clear or (sign.is_status and _is_named(tool_name, signs.STATUS_TOOL)):
        return UNKNOWN
    return failure(sign.reason, TOOL_ERROR)._replace(exception=None)


def reads_as_failure(value: object) -> bool:
    """Whether a text, a mapping or a message has any sign of failure, clear or weak."""
    read = stored_fields(value)
    if is_word(read("type"), "ai") or is_word(read("role"), "assistant"):
        value = read("content")
    return _sign(value, False, _MAX_WRAPPERS) is not None


def is_worth_parsing(text: str) -> bool:
    """Whether serialised text may hold a sign. This spares a long, healthy result the parser."""
    if len(text) <= 2 * _ENDS:
        return True
    return len(text) <= _MAX_PARSED and _HINT.search((text[:_ENDS] + text[-_ENDS:]).lower()) is not None


def is_tool_message(value: object) -> bool:
    if type(value) is str:
        return False
    read = stored_fields(value)
    return is_word(read("type"), "tool") and read("tool_call_id") is not None


def _classified(tool_name: str, result: object) -> Verdict | None:
    classify = settings.current.classify
    if classify is None or inside_hook.get():
        return None
    if is_tool_message(result):
        result = stored_fields(result)("content")
    is_json = type(result) is str and result.startswith(("{", "["))
    try:
        answer = call_hook(classify, tool_name, _from_json(result) if is_json else result)
    except Exception as error:
        guard.foreign_error("the classify hook", error)
        return None
    if answer is None:
        return None
    word, reason = answer if isinstance(answer, tuple) and len(answer) == 2 else (answer, None)
    outcome = read_outcome(word)
    return verdict_for(outcome, result if reason is None and outcome is Outcome.ERROR else reason, TOOL_ERROR)


@lru_cache(maxsize=1024)
def _is_named(tool_name: str, words: re.Pattern[str]) -> bool:
    return words.search(_NAME_BREAK.sub(" ", tool_name).lower()) is not None


def _sign(value: Any, is_quoted: bool, depth: int) -> _Sign | None:
    """The sign in any value. `is_quoted` says that text in it may be someone else's."""
    if value is None or not depth:
        return None
    if is_a(value, str):
        text = str.__str__(value)
        parsed = _parsed(text)
        sign = _sign_in_text(text) if parsed is text else _sign(parsed, is_quoted, depth - 1)
        if sign is None or not is_quoted or _flagged(parsed):
            return sign
        return _WEAK
    if is_a(value, BaseException):
        return _Sign(True, value)
    if type(value) in (list, tuple) and len(value) == 2 and (sign := _sign_in_pair(value, is_quoted)):
        return sign
    if type(value) is list:
        return _sign_in_list(value, is_quoted, depth) if value else None
    if flagged := _flagged(value):
        return flagged
    fields = _fields(value)
    if not fields:
        return None
    if "content" in fields and (type(fields["content"]) is list or "toolcallid" in fields):
        inner = fields["content"]
    elif is_word(fields.get("type"), "text"):
        inner = fields.get("text")
    elif len(fields) == 1 and fields.keys() <= signs.WRAPPERS:
        (inner,) = fields.values()
    else:
        # Beside other data, a complaint under `result` may be the data.
        inner, is_quoted = fields.get("result") if type(fields.get("result")) is str else None, True
    return _sign_in_fields(fields) or _sign(inner, is_quoted, depth - 1)


def _flagged(value: object) -> _Sign | None:
    """The failure that a protocol itself flags: in a `ToolMessage`, an MCP result or a Strands result."""
    read = stored_fields(value)
    content = read("content")
    if content is None:
        if read("isError") is not True:
            return None
        return _sign_in_fields(_fields(value)) or _Sign(True, _NO_SUCCESS)  # only its message is exported
    is_flagged = read("isError") is True or read("is_error") is True
    has_status = type(content) is list or read("tool_call_id") is not None
    return _Sign(True, content) if is_flagged or (has_status and is_word(read("status"), "error")) else None


def _sign_in_text(text: str) -> _Sign | None:
    is_short = len(text) <= signs.MAX_COMPLAINT
    if signs.EXCEPTION_REPR.match(text) and text.endswith(")") and (not is_short or fields_of(text)):
        return _Sign(True, text)
    if text.startswith(signs.TRACEBACK):
        last_line = text[-signs.MAX_COMPLAINT :].rstrip().rpartition("\n")[2]
        return _Sign(bool(signs.LAST_LINE.match(last_line)), last_line)
    if signs.CLEAR_TEXT.match(text[: signs.MAX_COMPLAINT]):
        return _Sign(is_short and not signs.EXPLANATION.search(text), text)
    return _WEAK if is_short and signs.WEAK_TEXT.match(text) else None


def _sign_in_pair(pair: Any, is_quoted: bool) -> _Sign | None:
    """A flag or a missing value, with a message. `(False, "…")` may also be a check's honest "no"."""
    first, second = pair
    if not (first is False or first is None) or type(second) is not str or not _error(second):
        return None
    sign = _sign_in_text(second)
    if sign is not None and sign.is_clear and not is_quoted:
        return sign
    return _WEAK if sign is not None or first is False else None


def _sign_in_list(items: list[Any], is_quoted: bool, depth: int) -> _Sign | None:
    """Content blocks are read by the first. Other lists are rows, of which only a lone complaint counts."""
    first = items[0]
    fields = _fields(first)
    if is_word(fields.get("type"), "text") or fields.keys() in ({"text"}, {"json"}):
        return _sign(first, is_quoted, depth - 1)
    sign = _sign(first, is_quoted, depth - 1) if len(items) == 1 and fields.keys() <= signs.ENVELOPE else None
    return sign if sign is None or fields.keys() == {"error"} else _WEAK


def _sign_in_fields(fields: dict[str, Any]) -> _Sign | None:
    status = _word(_first(fields, signs.STATUSES))
    flag, exit_code = _first(fields, signs.FLAGS), _first(fields, signs.EXIT_CODES)
    error = next((each for key in signs.ERRORS if key in fields and (each := _error(fields[key]))), None)
    message = _error(_first(fields, signs.MESSAGES))
    reason = message if error is True or error is None else error
    if flag is False or is_word(flag, "false") or fields.get("iserror") is True:
        return _Sign(True, reason or _NO_SUCCESS)
    if flag is True or status in signs.GOOD_STATUSES or (type(exit_code) is int and exit_code == 0):
        return None
    is_bare = fields.keys() <= signs.ENVELOPE
    if error or (status in signs.BAD_STATUSES and (message or is_bare)):
        # `failed` beside other data is as likely the state of a job or a payment that was looked up.
        is_record = not is_bare and (status not in ("", "error") or not signs.RECORD.isdisjoint(fields))
        is_status = not error or status not in ("", "error")
        return _Sign(not is_record, reason or "it returned an error", is_status)
    stderr = fields.get("stderr")
    if type(stderr) is str and stderr.startswith(signs.TRACEBACK):
        return _WEAK if exit_code is None else _sign_in_text(stderr)
    if type(exit_code) is int:
        return _WEAK
    if _is_http_error(_first(fields, signs.HTTP_CODES)):
        return _WEAK
    return _WEAK if is_bare and _is_doubtful(fields, status, message) else None


def _is_doubtful(envelope: dict[str, Any], status: str, message: object) -> bool:
    """Whether an envelope with no clear sign has a weak one."""
    if _error(envelope.get("errors")) or status in signs.WEAK_STATUSES:
        return True
    if not message:
        return False
    code = _first(envelope, (*signs.HTTP_CODES, "code"))
    is_web_error = envelope.keys() == {"detail"}  # the body of an error in FastAPI and Django REST framework
    return code is False or _is_http_error(code) or is_web_error


def _is_http_error(code: object) -> bool:
    return type(code) is int and 400 <= code < 600


def _error(value: Any) -> object:
    """What an error field holds, if that can be an error: text, a mapping, an exception or `True`."""
    if is_a(value, str):
        return None if signs.NO_ERROR.match(str.__getitem__(value, slice(100))) else value
    if type(value) is list:
        return value if value and _error(value[0] if type(value[0]) is not list else None) else None
    if type(value) is dict:
        if type(name := value.get(CLASS)) is str and signs.EXCEPTION_REPR.match(f"{name}("):
            return value.get(ARGUMENTS) or name
        return (
            value
            if "code" in value or any(type(each) is str and _error(each) for each in value.values())
            else None
        )
    if is_a(value, BaseException):
        return [value]  # a list, since an exception's truth is its own code
    return True if value is True else None


def _first(fields: dict[str, Any], keys: tuple[str, ...]) -> Any:
    for key in keys:
        if key in fields:
            return fields[key]
    return None


def _word(value: Any) -> str:
    return str.lower(value) if is_a(value, str) and str.__len__(value) < 20 else ""


def _fields(value: Any) -> dict[str, Any]:
    """The top level of a small mapping, dataclass, named tuple or model, by keys as `signs` spells them."""
    if is_a(value, dict):
        items = list(dict.items(value)) if dict.__len__(value) <= _MAX_KEYS else []
    else:
        kind: Any = type(value)
        read = stored_fields(value)
        items = [(name, read(name)) for name in _declared_fields(kind)]
    return {
        _spelled(key): each for key, each in items if type(key) is str and len(key) < 40 and key[:2] != "__"
    }


@lru_cache(maxsize=1024)
def _spelled(key: str) -> str:
    return key.lower().replace("_", "").replace(" ", "")


@lru_cache(maxsize=512)
def _declared_fields(kind: Any) -> tuple[str, ...]:
    for attribute in ("__dataclass_fields__", "__pydantic_fields__", "model_fields", "_fields"):
        names = inspect.getattr_static(kind, attribute, None)
        if type(names) in (dict, tuple) and names and len(names) <= _MAX_KEYS:
            return tuple(name for name in names if type(name) is str)
    return ()


def _parsed(text: str) -> object:
    """The value whose JSON or `repr` this is, or else the text itself."""
    if not _SERIALISED.match(text) or not is_worth_parsing(text):
        return text
    start = text.lstrip()
    if not start.startswith(("{", "[", '"', "(")):
        fields = None if signs.EXCEPTION_REPR.match(text) else fields_of(text)
        return (
            text if not fields or "tool_call_id" in fields else fields
        )  # a quoted message is another call's
    value = _from_json(text)
    if (
        value is text
        and start.startswith(("{'", "[{'", "['", "[False", "[None", "("))
        and text.endswith(("}", "]", ")"))
    ):
        return (fields_of(f"value={text}") or {}).get("value", text)
    return value


def _from_json(text: Any) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
