"""`gaingym diagnose`: distance from the data and pull-back, from recordings alone."""
