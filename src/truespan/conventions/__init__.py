"""What spans and results mean, whoever wrote them: attribute names, dialects and decoding."""
