"""Trees and the terminal."""
