"""What `truespan audit` and `truespan report` find in spans made by anything."""
