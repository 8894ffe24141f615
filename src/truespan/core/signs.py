"""The signs of failure in a tool's result. `results` applies these tables.

A clear sign makes the call an `error`. A weak sign makes it `unknown`.
"""

from __future__ import annotations

import re

# ---- Text. Each pattern must match at the start, in any case.

# Longer text that opens with a clear sign may be a document about errors, so its sign is weak.
MAX_COMPLAINT = 1000

# An emoji, a bracket or Markdown's bold. A heading, a list, a table or a quotation is content.
_DECORATION = r"(?!\* )[^-\w#>|{('\"\n]{0,6}(?:sorry,? |error\] )?"
# No count or measure follows, as in "Failed: 0" and "Error: 0.03".
_COLON = r"\**\s?[:\uff1a](?!\W*(?:0\b|\d+\.\d+(?![\d.])|(?:\d\d?[^\s\d]*|none|null|false)\W*(?:\n|\Z)))"
_TOPICS = r"handling|tracking|monitoring|reporting|logging|correcting"
_SUBJECTS = (
    r"api|http|network|connection|request|server|client|service|database|db|sql|query|search|tool|execution"
    r"|validation|authentication|authorization|permission|configuration|timeout|runtime|parsing"
    r"|unexpected|unknown|internal|fatal|download|upload|fetch|lookup|retrieval|generation|operation|call"
)
_QUALIFIERS = r"(?:no|one|only|last|latest|most|top|common|notable|why) "
_WORD = r"[^\s:#]{1,80} "
_CUT_JSON = r"""\{["'](?:error["']: ?["'{][^"'}]|status["']: ?["']error)"""

_CLEAR_TEXT = (
    rf"(?:error|exception|failed|failure)(?: \([^)\n]{{1,40}}\))?{_COLON}",  # Error: …
    rf"(?:error|exception) (?!{_TOPICS})[a-z]{{2,20}}ing\b(?!: ?\d\d?\b)",  # Error fetching …
    rf"(?:error|exception) (?:in|on|with|from|code|\(?[45]\d\d)\b[^\n:]{{0,120}}{_COLON}",  # Error in …:
    r"(?:error|exception) (?:while|when|during)\b",
    rf"(?:an? )?(?:(?:{_SUBJECTS}) ){{0,2}}(?:error|exception) (?:has )?occurr?ed\b",  # An error occurred …
    r"(?:there was|(?:i )?encountered|got) (?:an? )?(?:unexpected )?error"
    r"(?:[.:]| while| when| with| from| \w+ing\b)",
    r"(?:failed to|(?:unable to|could not|couldn't)(?! find| locate| be )) \w",  # Failed to …
    # Weather API error: …, Search failed: …, Network error while …
    rf"(?!{_QUALIFIERS})(?:{_WORD}){{0,3}}(?:{_SUBJECTS}) (?:error|exception|failed)"
    rf"(?:{_COLON}|\.?\s*\Z| (?:while|during|with (?:an )?(?:error|status|code))\b"
    rf"| (?!{_TOPICS})[a-z]{{2,20}}ing [^\n:]{{1,120}}:)",
    rf"(?!{_QUALIFIERS}|the |an )\w{{1,30}} exception{_COLON}",  # Arxiv exception: …
    r"(?-i:[\w.]{1,80}(?:Error|Exception)): [^\n]{1,300}\s*\Z",  # ValueError: …
    rf"(?:erreur|erro|errore|fehler|ошибка|错误|錯誤|エラー|오류){_COLON}",
)
_WEAK_TEXT = (
    r"(?:(?:i'm|i am) )?sorry\b|i apologi[sz]e|unfortunately\b|oops\b|something went wrong",
    rf"(?:failed|problem) (?!{_TOPICS}|solving)[a-z]{{2,20}}ing [^\n:.]{{1,60}}{_COLON}",  # Failed loading …:
    r"connection (?:refused|reset|aborted|closed|lost)\b",
    r"(?s:.{0,100}<title>(?:40[0-5]|429|50[0-4]) [a-z -]{1,40}</title>)",  # a proxy's error page
    r"(?:(?:i|we) (?:\w+ )?)?(?:cannot|can't|could not|couldn't|unable to|(?:wasn't|not) able to) \w",
    r"(?:invalid|unsupported|unauthori[sz]ed|forbidden|bad request|too many requests|missing required)\b",
    rf"please (?:provide|specify|set|install)\b|no (?:{_WORD}){{1,3}}(?:provided|given|specified)\b",
    rf"unknown (?:{_WORD}){{0,2}}\w+:",
    # Payment failed: …
    rf"(?=\w)(?!{_QUALIFIERS})(?:{_WORD}){{0,4}}(?<!\d )(?:error|exception|failed){_COLON}",
    rf"(?:error|exception) (?:{_TOPICS}) (?!in )[^\n:.]{{1,60}}:|error(?:[\]>!.]| - |\s*\Z)",
    rf"(?:{_WORD}){{1,7}}(?<!\d )failed(?:[.!]?\s*\Z| (?:to|with|because|due|after)\b)",
    rf"(?:{_WORD}){{0,7}}(?:timed out|timeout[.:]|unavailable|denied|limit (?:exceeded|reached)"
    r"|already exists|does not exist"
    r"|not (?:found|supported|configured|set|installed|able to)|(?:wasn't|weren't) able to)\b",
    rf"(?:{_WORD}){{1,5}}(?:is required|must be (?:provided|set))\b",
    r"(?-i:[A-Z_]{0,40}(?:ERROR|FAILED|UNAVAILABLE|NO_DATA)[A-Z_]{0,40}(?<!ERRORS)):\s*[^\s\d]",
    r"(?-i:[\w.]{1,80}(?:Error|Exception)):",
    r"(?:http(?:/[\d.]+)?|status(?: code)?):? [45]\d\d\b|[45]\d\d (?:client|server) error",
    r"(?:exit|return) code:? -?[1-9]|(?s:stdout:.{0,300}stderr:.{0,300}?(?:traceback|error:))",
    r"[^\n:\uff1a]{0,20}(?:失败|失敗|出错|실패)",
)

CLEAR_TEXT = re.compile(rf"\s{{0,20}}{_DECORATION}(?:{'|'.join(_CLEAR_TEXT)})", re.IGNORECASE)
WEAK_TEXT = re.compile(
    rf"\s{{0,20}}(?:❌|{_CUT_JSON}|{_DECORATION}(?:{'|'.join(_WEAK_TEXT)}))", re.IGNORECASE
)
# Text that explains an error or tells a story, as a search result or an answer may, has only a weak sign.
EXPLANATION = re.compile(
    r"\b(?:how (?:to|do i) (?:fix|solve|read|debug)|what (?:it|this) means|is a common|usually means"
    r"|(?:occurs|happens|appears|is raised|is thrown) when|stack overflow\W*\Z)"
    # A headline that asks, and a story that opens with a clause: "Unable to sleep, she went out."
    r"|\A[^:.!\n]{1,120}\?\s"
    r"|\Aunable to [^:.,\n]{1,120}, (?:s?he|they|the|an?|many|(?-i:(?!Please|Try|Check)[A-Z][a-z]+)) ",
    re.IGNORECASE,
)
# Text of any length that is only an exception. The last line of a traceback must match too.
EXCEPTION_REPR = re.compile(r"[\w.]{0,80}(?:Error|Exception|Timeout)\(")
TRACEBACK = "Traceback (most recent call last):"
LAST_LINE = re.compile(r"[\w.]+(?::|\Z)")

# ---- Mappings, dataclasses and models. Keys and words are in lower case, without `_` and spaces.

FLAGS = ("success", "ok", "succeeded", "successful")
STATUSES = ("status", "state")
ERRORS = ("error", "errormessage", "errormsg", "errordetails", "err", "exception")
MESSAGES = ("message", "msg", "reason", "detail", "details")
EXIT_CODES = ("exitcode", "returncode")
HTTP_CODES = ("status", "statuscode")
GOOD_STATUSES = frozenset({"success", "ok", "succeeded", "completed"})
BAD_STATUSES = frozenset({"error", "failed", "failure"})
# In an envelope, these are a weak sign.
WEAK_STATUSES = frozenset({"timeout", "unauthorized", "forbidden", "unavailable", "rate_limited"})
# Text in an error field that says there was none.
NO_ERROR = re.compile(
    r"\W*(?:\d[\d.e+-]*\W*|\d+\.\d+ ?\w{1,4}|nan|none|null|false|ok|n/a|no errors?\.?)?\s*\Z", re.IGNORECASE
)
# An envelope has only these keys. Any other may belong to the thing that the tool looked up.
ENVELOPE = frozenset(
    {*FLAGS, *STATUSES, *ERRORS, *MESSAGES, *HTTP_CODES}
    | {"errors", "errortype", "errorcode", "code", "data", "result", "requestid", "traceid", "timestamp"}
)
# A mapping with one of these keys is a record, whose error may be its own and not the call's.
RECORD = frozenset({"id", "level", "device", "deviceid", "jobid"})
# A mapping with one of these keys, and no other, only wraps the result.
WRAPPERS = frozenset({"result", "output", "response", "content", "text", "message", "json"})

# ---- Tools, by the words of their name.

# These look up the status of something else, so a status in their result is a weak sign.
STATUS_TOOL = re.compile(r"\b(?:status|state|health|poll)\b")
# These hand over someone else's text, so each sign in that text is weak.
QUOTING_TOOL = re.compile(
    r"\b(?:cat|head|tail|grep|logs|ocr|echo|validate|lint|explain|tests|pytest"
    r"|shell|bash|sh|powershell|terminal|cmd|command|ssh)\b"
    r"|^(?:read|view|exec|execute)$|^review\b| log\b"
    r"|^(?=.*\b(?:read|reader|get|view|open|show|load|fetch)\b).*\b(?:files?|documents?|pdf|notes?|lines)\b"
)
