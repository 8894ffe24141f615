"""The OpenAI Agents SDK."""

from .patches import PATCHES

install, uninstall = PATCHES.apply, PATCHES.undo
