"""LeRobot's names for the parts of a frame, which its datasets and its policies share."""

STATE, REST, ACTION = "observation.state", "observation.environment_state", "action"
IMAGES = "observation.images."
