"""The parts of a grasping task: a table, objects, subtasks, their judge and their expert."""
