"""Event streams from other runtimes, one file a format. `formats` lists them."""
