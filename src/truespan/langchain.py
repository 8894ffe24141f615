"""truespan's public names for LangChain. Needs the `langchain` extra."""

from typing import TYPE_CHECKING

# First, since importing it installs the integration, which needs the whole of `handler`.
import langchain_core  # noqa: F401

from .integrations.langchain.handler import CallbackHandler

# `NoticeMiddleware` is public too. It is left out so that `import *` works with langchain-core alone.
__all__ = ["CallbackHandler"]

if TYPE_CHECKING:
    from .integrations.langchain.middleware import NoticeMiddleware

    __all__ += ["NoticeMiddleware"]
else:

    def __getattr__(name: str) -> object:
        if name != "NoticeMiddleware":
            raise AttributeError(f"module 'truespan.langchain' has no attribute {name!r}")
        try:
            from .integrations.langchain.middleware import NoticeMiddleware
        except ImportError as error:
            raise ImportError(
                "NoticeMiddleware needs LangChain's agents: pip install 'langchain>=1'"
            ) from error
        return NoticeMiddleware
