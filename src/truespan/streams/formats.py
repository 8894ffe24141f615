"""The formats that `translate` reads."""

from __future__ import annotations

from .ag_ui import AgUiReader
from .langchain import LangChainReader
from .native import NativeReader
from .progress import ProgressReader
from .reader import Reader

READERS: tuple[type[Reader], ...] = (NativeReader, LangChainReader, ProgressReader, AgUiReader)
EXPECTED = "events of LangChain, LangGraph Server, AG-UI, tinyagents or truespan"
