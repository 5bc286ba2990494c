"""LeRobot's policies, run through its own classes."""
