"""The crash journal: keeps on disk the spans that a process has started and not yet exported."""
