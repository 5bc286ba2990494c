"""Support for `loaders/sb3.py`, which opens the files of Stable-Baselines3 and `imitation`.

`files` reads the network, `wrappers` recovers its frame stack, normalisation and action bounds, and
`policy` runs the two together.
"""
