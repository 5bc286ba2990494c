"""MJCF arms and the shipped studies."""
