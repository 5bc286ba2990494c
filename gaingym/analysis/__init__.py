"""One question each, asked of an arm, a recording or a study's results."""
