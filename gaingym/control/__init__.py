"""What turns a command into a target for the servos: gains, action modes, hold and delay."""
