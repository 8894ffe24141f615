"""The processor and the exporter, which work on other libraries' spans."""
