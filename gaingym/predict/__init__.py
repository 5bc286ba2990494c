"""What the theory says of an arm and its gains."""
