"""The `evaluate` command: measure a policy that was trained anywhere."""
