"""A study's answer, tables, figures and page."""
