"""LeRobot datasets: read v2.0 to v3.0, write v3.0. LeRobot itself is not needed."""
