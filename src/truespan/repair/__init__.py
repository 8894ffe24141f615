"""Gives other libraries' spans their true outcomes."""
