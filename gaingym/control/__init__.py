"""From a command to a servo target: gains, action modes, the zero-order hold and the delay."""
