"""The names under which an exported zip stores gaingym's metadata."""

from gaingym.policies.sb3.files import ZIP_NOTE, ZIP_NOTE_VERSION

__all__ = ["ZIP_NOTE", "ZIP_NOTE_VERSION"]
