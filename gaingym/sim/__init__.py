"""Arms and their physics: loading, the PD law, the hold, delay and disturbances."""
