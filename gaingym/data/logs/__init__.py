"""From a robot's log to episodes: its columns, clock, units and faults."""
