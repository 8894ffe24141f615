"""The formats that `translate` reads."""

from __future__ import annotations

from .ag_ui import AgUiReader
from .claude import ClaudeReader
from .langchain import LangChainReader
from .native import NativeReader
from .progress import ProgressReader
from .reader import Reader

READERS: tuple[type[Reader], ...] = (NativeReader, ClaudeReader, LangChainReader, ProgressReader, AgUiReader)
EXPECTED = "events of LangChain, LangGraph Server, AG-UI, Claude Code, tinyagents or truespan"
