"""The learners that ship with gaingym. They plug in by entry point, like third-party ones."""
