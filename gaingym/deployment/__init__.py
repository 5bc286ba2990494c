"""Open a policy and decide the setting in which it runs, from its file and the user's flags."""
