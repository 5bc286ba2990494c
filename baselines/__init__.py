"""The learners that ship with gaingym. They plug in by entry point, as any other does."""
