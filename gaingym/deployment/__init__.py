"""Open a policy and decide the settings in which it runs, from its file and the user's flags.

A module in `policies/loaders/` returns a `PolicySpec`, and `deploy.py` merges that with the flags.
"""
