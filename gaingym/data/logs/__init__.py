"""Turn a robot's log into episodes, and check them. `assembly` runs the steps in order."""
