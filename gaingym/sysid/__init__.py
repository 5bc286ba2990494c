"""Fit a servo to a robot's logs: a linear model (`identify`) or a simulated one (`twin`)."""
