"""LangChain and LangGraph. Only `handler` and `patches` import them, so recorded streams share the rest."""
