"""Reading trace files and streams."""
