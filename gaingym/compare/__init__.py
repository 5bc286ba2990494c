"""The `compare` command: a study with one setting."""
