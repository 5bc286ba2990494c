"""`evaluate --env`: run a policy through the executor in any Gymnasium environment."""
