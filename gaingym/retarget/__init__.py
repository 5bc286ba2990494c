"""The same motion under another controller."""
