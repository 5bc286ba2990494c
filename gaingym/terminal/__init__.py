"""Flags and printing, for every command."""
