"""`configure()`, `instrument()` and the end of a process."""
