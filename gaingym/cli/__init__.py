"""The `gaingym` command. Each subcommand is a module here with `main(argv) -> exit status`."""

import importlib
import io
import os
import sys
from importlib.metadata import version

from gaingym.errors import GaingymError, unknown_name
from gaingym.importing import import_quickly

COMMANDS = {
    "compare": "train learners in one setting and measure why they fail",
    "predict": "what the theory says of an arm and its gains",
    "sweep": "compare over a grid, from a study file or a shipped study",
    "evaluate": "measure or watch a policy trained anywhere",
    "rehearse": "rank policies against recorded episodes, with no simulator of the task",
    "record": "write the expert's or a policy's episodes as a dataset",
    "identify": "fit each joint's servo from a log",
    "twin": "a simulated servo that follows your robot's logs",
    "diagnose": "distance from the data and pull-back, from recordings alone",
    "retarget": "rewrite demonstrations for other gains, mode or rate",
}


def _usage() -> str:
    lines = "\n".join(f"  {name:<10}{job}" for name, job in COMMANDS.items())
    return f"usage: gaingym COMMAND [options]\n\n{lines}\n\n`gaingym COMMAND --help` says more."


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
        # Imported on demand, so that a quick command does not pay for a heavy one.
        return importlib.import_module(f"gaingym.cli.{name}").main(rest)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (GaingymError, OSError) as error:
        print(f"gaingym: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("gaingym: interrupted", file=sys.stderr)
        return 130
