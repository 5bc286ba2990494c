"""Whatever a flag is given, a command ends with a result or a message, never a traceback."""

import dataclasses
import random
import re
import shutil
import typing
from pathlib import Path

import numpy as np
import pytest

from gaingym.cli import COMMANDS, main, module_of
from gaingym.data import read

pytest.importorskip("pyarrow")

SMALL = "--posts 1 --episodes 2"
VALID = {
    "compare": f"{SMALL} --demos 2 --seeds 1 --learners kernel --workers 1",
    "predict": "--steps 2 --runs 50",
    "sweep": "study.toml --workers 1",
    "evaluate": "policy.npz --episodes 2",
    "rehearse": "policy.npz --dataset log --runs 1",
    "record": f"{SMALL} --out made",
    "identify": "log.csv",
    "twin": "log --arm planar2 --kp 100 --kd 20 --out made",
    "diagnose": "--demos log",
    "retarget": "log --out made",
    "recover": "log --copies 1 --out made",
}
STUDY = 'posts = 1\nepisodes = 2\ndemos = 2\nseeds = 1\nconfirm = 0\nlearners = ["kernel"]\n'
FILES = ["missing", "empty", "bytes", "folder", "log", "log.csv", "policy.npz", "study.toml"]
VALUES = {
    float: ["0", "-1", "nan", "inf", "1e-300", "1e300", "1e-9", "1e9", "0.37"],
    int: ["0", "-1", "1", "3", str(10**12), str(10**30)],
    Path: [*FILES, "", "bytes/below", "x" * 300],
    str: [*FILES, "", " ", "0", "é 一", "a:b", ":", "os:sep", "os:getcwd", "a=b", "=", "x" * 300],
}

# Values that are good alone, and may not be together.
NAMES = {
    "--task": "track reach push pick insert drawer stack stow",
    "--arm": "spatial7 so101 mass",
    "--servo": "sts3215",
    "--servo-draw": "episode",
    "--action-mode": "absolute velocity tip",
    "--observation": "dict",
    "--inference": "async async-stale",
    "--anchor": "chunk",
    "--gust-kind": "velocity wind action",
    "--operator": "human",
    "--inputs": "all positions+velocities",
    "--gains": "50/4 0/0 1/ nan/1 1e300/1",
    "--learners": "expert fourier",
    "--p-gain": "16 nan",
    "--kp": "1e300 1,2 1,2,3",
}
KEYS = "posts kp arm task seeds learners grid grid.kp kernel.width kernel.use size force_limit"
KEYS += " either_side reference cameras current.kp confirm gust dataset servo tip joints"
TOML = ["[]", "[[]]", "{}", "{a=1}", "true", "nan", "-1", "x", "[1,'a']", "1979-05-27", "None", ""]
BOTH = ("True", "false")


def flags(kind, prefix="--"):
    """The name and the type of each flag of a command's options."""
    for name, hint in typing.get_type_hints(kind).items():
        if dataclasses.is_dataclass(hint):
            yield from flags(hint, f"{prefix}{name}.")
        elif name not in ("watch", "scheduler"):  # they open a window or a connection
            yield prefix + name.replace("_", "-"), hint


def values(hint):
    """Lists of words that a flag of this type might be given."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return [[str(part)] for part in parts]
    if origin is tuple:
        single = values(parts[0])
        return [[], *single, single[-1] * 2, single[-1] * 3, single[0] + single[-1]]
    if parts:
        return [words for part in parts for words in values(part)]
    return [[]] if hint is bool else [[word] for word in VALUES.get(hint, [])]


def cases(name):
    """A command's flags with good names, and with odd values."""
    module = module_of(name)
    kind = getattr(module, "Options", None) or module.Arguments
    hints = dict(flags(kind))
    odd = [[flag, *words] for flag, hint in hints.items() for words in values(hint)]
    if "--set" in hints:
        odd += [["--set", f"{key}={value}"] for key in KEYS.split() for value in TOML]
    named = [[flag, word] for flag in hints for word in NAMES.get(flag, "").split()]
    return named, odd


def with_flags(name, more):
    """The valid command, with these flags in place of its own."""
    words, dropped = [name], False
    for word in VALID[name].split():
        dropped = word in more if word.startswith("--") else dropped
        words += [] if dropped else [word]
    return words + more


def make_files(folder):
    (folder / "folder").mkdir()
    (folder / "empty").touch()
    (folder / "bytes").write_bytes(bytes(range(256)))
    (folder / "study.toml").write_text(STUDY)
    main(["record", "--posts", "1", "--episodes", "3", "--gust", "1", "--out", f"{folder}/log"])
    main(with_flags("compare", ["--out", f"{folder}/run"]))
    next(folder.glob("run/policies/*.npz")).rename(folder / "policy.npz")
    shutil.rmtree(folder / "run")
    lines, q = ["time,q0,target0"], 0.0
    for step, target in enumerate(np.repeat(np.random.default_rng(0).normal(size=20), 8)):
        lines.append(f"{step / 20},{q},{target}")
        q += 0.3 * (target - q)
    (folder / "log.csv").write_text("\n".join(lines))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    make_files(folder := tmp_path_factory.mktemp("files"))
    return folder


@pytest.mark.parametrize("name", sorted(COMMANDS))
def test_no_flag_ends_in_a_traceback(name, files, tmp_path, monkeypatch, capsys):
    rng, (named, odd) = random.Random(0), cases(name)
    for trial in range(20):
        picked = [*rng.sample(named, min(len(named), trial % 3)), rng.choice(odd)]
        more = [word for case in picked for word in case] if trial else []
        monkeypatch.chdir(shutil.copytree(files, tmp_path / str(trial)))
        print(words := with_flags(name, more))  # shown if it raises
        try:
            status = main(words)
        except SystemExit as refused:  # by the parser
            status = refused.code
        message = capsys.readouterr().err
        assert status in ((0, 1, 2) if more else (0,)), (words, message)
        assert "Traceback" not in message, (words, message)
        assert status == 0 or message.strip(), words


@pytest.mark.parametrize(
    ("flag", "meant"),
    [("--no-gravity-compensation", False), ("--gravity-compensation", True)]
    + [(f"--gravity-compensation{gap}{word}", word == "True") for gap in " =" for word in BOTH],
)
def test_a_switch_has_the_same_forms_in_every_command(command, flag, meant):
    command("record", SMALL, "--out first", flag)
    command("record", SMALL, "--out other", f"--gravity-compensation={not meant}")
    command("retarget other --out second", flag)
    for name in ("first", "second"):
        assert read(name).metadata.env_kwargs.get("gravity_compensation", True) == meant


@pytest.mark.parametrize("name", ["compare", "sweep", "evaluate", "rehearse"])
def test_a_setting_of_the_wrong_type_is_named(name, files, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files"))
    for key in ("arm", "cameras"):
        assert main(with_flags(name, ["--set", f"{key}=true"])) == 2
        assert key in capsys.readouterr().err


def test_help_offers_a_negation_only_for_settings(capsys):
    with pytest.raises(SystemExit):
        main(["compare", "--help"])
    negations = set(re.findall(r"--no-[a-z-]+", capsys.readouterr().out))
    assert "--no-gravity-compensation" in negations
    assert not negations & {"--no-json", "--no-overwrite", "--no-resume"}
