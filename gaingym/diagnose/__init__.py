"""Distance from the data and pull-back, from recordings alone."""
