"""Fit a servo to a robot's own logs. The method is in docs/servos.md."""
