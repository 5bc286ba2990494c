"""Rollouts, and what is measured on them. The measures are plain functions of arrays."""
