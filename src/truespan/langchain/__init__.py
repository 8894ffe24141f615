"""truespan's public names for LangChain. Needs the `langchain` extra."""

from typing import TYPE_CHECKING

from langchain_core.callbacks import BaseCallbackHandler

from ..integrations.langchain.handler import Callbacks
from ..integrations.langchain.patches import apply_patches

# `NoticeMiddleware` is public too. It is left out so that `import *` works with langchain-core alone.
__all__ = ["CallbackHandler"]


class CallbackHandler(Callbacks, BaseCallbackHandler):
    """Traces the runs that it is passed to. `truespan.instrument()` does so for all runs."""

    def __init__(self) -> None:
        apply_patches()


if TYPE_CHECKING:
    from .middleware import NoticeMiddleware

    __all__ += ["NoticeMiddleware"]
else:

    def __getattr__(name: str) -> object:
        if name != "NoticeMiddleware":
            raise AttributeError(f"module 'truespan.langchain' has no attribute {name!r}")
        try:
            from .middleware import NoticeMiddleware
        except ImportError as error:
            raise ImportError(
                "NoticeMiddleware needs LangChain's agents: pip install 'langchain>=1'"
            ) from error
        return NoticeMiddleware
