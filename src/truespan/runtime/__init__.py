"""The tracker, the context, the kit for integrations, the manual API and the recorder."""
