"""Settings, the runner, stored results and reports."""
