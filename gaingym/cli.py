"""The `gaingym` command. It only dispatches.

A subcommand is a folder with a `cli.py`. The folder's name is the command's, the file's docstring
is its line of help, and its `main(argv)` returns the exit status.
"""

import ast
import importlib
import io
import os
import sys
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

from gaingym.errors import GaingymError, InputError, unknown_name
from gaingym.importing import import_quickly

_ROOT = Path(__file__).parent
COMMANDS = {path.parent.name: path for path in _ROOT.glob("*/**/cli.py")}
"""The file of each command."""


def module_of(command: str) -> ModuleType:
    """Import a command. This waits until it is run, so that each loads only what it needs."""
    parts = COMMANDS[command].relative_to(_ROOT.parent).with_suffix("").parts
    try:
        return importlib.import_module(".".join(parts))
    except RuntimeError as error:
        if "MUJOCO_GL" in str(error):  # MuJoCo checks this variable as it is imported
            raise InputError(f"{error}. Unset it, or use egl, osmesa or glfw.") from None
        raise


def _usage() -> str:
    lines = ["usage: gaingym COMMAND [options]", ""]
    for name, path in sorted(COMMANDS.items()):
        summary = ast.get_docstring(ast.parse(path.read_bytes()))
        lines.append(f"  {name:<10}{summary}")
    return "\n".join([*lines, "", "`gaingym COMMAND --help` lists a command's options."])


def main(argv: list[str] | None = None) -> int:
    """Run a subcommand. Exit status: 0 done, 1 some of the work failed, 2 bad input."""
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help", "--version"):
        print(version("gaingym") if name == "--version" else _usage())
        return 0
    if argv is None:
        import_quickly()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Tables hold Γ and N·m, which not every console can encode.
        sys.stdout.reconfigure(errors="replace")
    try:
        if name not in COMMANDS:
            raise unknown_name("command", name, COMMANDS)
        return module_of(name).main(rest)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (GaingymError, OSError) as error:
        print(f"gaingym: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("gaingym: interrupted", file=sys.stderr)
        return 130
