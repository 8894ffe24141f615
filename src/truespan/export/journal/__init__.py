"""The crash journal: what a process has started and not yet exported, kept where its death cannot reach."""
