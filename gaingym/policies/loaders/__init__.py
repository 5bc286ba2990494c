"""One module for each kind of policy source. Every module in this folder is found automatically.

To support a new kind, add a module that defines:

- `DESCRIPTION`: the sources that it opens, as listed in an error message.
- `ORDER`: loaders are tried in ascending order, and the first to recognise a source opens it.
- `recognises(source: str) -> bool`, which must run no code from a file.
- `read_spec(source: str, options: LoadOptions) -> PolicySpec`.

All loaders are imported whenever a policy is opened, so import heavy libraries inside functions.
"""
