"""One file or folder for each framework. None imports another."""
