"""LangChain's messages and markers, read without importing it: live runs, streams and spans share them."""
