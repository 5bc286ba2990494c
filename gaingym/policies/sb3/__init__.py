"""Policies that Stable-Baselines3 and `imitation` saved."""
