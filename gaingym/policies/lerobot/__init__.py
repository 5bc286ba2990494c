"""Support for `loaders/lerobot.py`: read a checkpoint, and run it through LeRobot's classes."""
