"""The `record` command: write episodes as a dataset."""
