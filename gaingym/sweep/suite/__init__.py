"""The fixed benchmark of `gaingym sweep suite`. See docs/suite.md."""
