"""LangChain and LangGraph. Recorded streams share `tree`, so this file imports neither library."""


def install() -> None:
    from . import switch

    switch.install()


def uninstall() -> None:
    from . import switch

    switch.uninstall()
