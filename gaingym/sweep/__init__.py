"""The `sweep` command: a study over a grid."""
