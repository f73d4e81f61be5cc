"""`canonical-llama run` as a launcher, and the preloaded library in programs other than llama.cpp's."""

import os
import re
import shutil
import signal
import subprocess
import sys
from importlib.resources import files as package_files
from pathlib import Path

import pytest
from support import command, files

from canonical_llama._cli import app, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these use Linux's loader")


def compiled(folder, *flags):
    """A program that holds one of llama.cpp's strings."""
    source = '#include <stdio.h>\nint main(void) { puts("tokenizer.ggml.tokens"); return 7; }'
    subprocess.run(
        ["cc", "-x", "c", "-", "-o", folder / "program", *flags], input=source.encode(), check=True
    )
    return folder / "program"


def test_arguments_input_and_status_are_the_programs():
    script = 'cat; printf "[%s]" "$@"; ls >/dev/null; exit 42'
    result = command.run("run", "sh", "-c", script, "sh", "--help", "--", "a b", "", stdin="grüß\n")
    assert (result.returncode, result.stdout) == (42, "grüß\n[--help][--][a b][]")
    assert result.stderr.count("canonical-llama:") == 1
    assert "NOT active in sh" in result.stderr


def test_it_becomes_the_program_with_its_terminal_and_signals():
    script = "test -t 0 && echo $$ $(grep -E 'SigIgn|SigBlk' /proc/self/status); exec sleep 300"
    terminal, its_end = os.openpty()
    seen = []
    for launcher in ([], [command.COMMAND, "run", "--"]):
        with subprocess.Popen(
            [*launcher, "sh", "-c", script], stdin=its_end, stdout=subprocess.PIPE
        ) as process:
            pid, *signals = process.stdout.readline().split()
            process.terminate()
        assert (int(pid), process.returncode) == (process.pid, -signal.SIGTERM)
        seen.append(signals)
    os.close(terminal)
    os.close(its_end)
    assert seen[0] == seen[1]


def test_a_program_that_cannot_start_gets_a_shells_status(tmp_path):
    missing, folder = command.run("run", "--", tmp_path / "absent"), command.run("run", "--", tmp_path)
    assert (missing.returncode, folder.returncode) == (127, 126)
    assert "No such file" in missing.stderr


@pytest.mark.parametrize(
    ("platform", "share", "message"),
    [
        ("win32", "0.5", "canonical-llama serve"),
        ("linux", "1.5", "from 0 to 1"),
        ("linux", "nan", "from 0 to 1"),
    ],
)
def test_refusals(platform, share, message, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["canonical-llama", "run", "--yield-above", share, "--", "/absent"])
    monkeypatch.setattr("canonical_llama._cli.run.sys", type("sys", (), {"platform": platform}))
    with pytest.raises(SystemExit, match="2"):
        app.main()
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"), [(["-static"], "is linked statically"), ([], "has llama.cpp linked in statically")]
)
def test_a_static_program_is_named_and_still_runs(flags, message, tmp_path):
    result = command.run("run", "--", compiled(tmp_path, *flags))
    assert result.returncode == 7
    assert message in result.stderr


@pytest.mark.skipif(os.name != "posix" or os.getuid(), reason="only root can give a file away")
def test_a_protected_program_is_named_and_still_runs(tmp_path):
    program = compiled(tmp_path)
    os.chown(program, -1, 65534)
    program.chmod(0o2755)
    result = command.run("run", "--", program)
    assert result.returncode == 7
    assert "is protected" in result.stderr


@pytest.mark.parametrize("line", ["#!/bin/sh", "#! /usr/bin/env bash", "#!/bin/bash -e"])
def test_a_script_is_judged_by_its_interpreter_which_macos_protects(line, tmp_path, monkeypatch):
    script = tmp_path / "start.sh"
    script.write_text(f"{line}\nexec llama-server\n")
    assert run._obstacle("./start.sh", script) is None
    monkeypatch.setattr(run, "sys", type("sys", (), {"platform": "darwin"}))
    assert re.match(r"./start.sh is run by /.*, which .* drops DYLD_", run._obstacle("./start.sh", script))
    assert "drops DYLD_" in run._obstacle("env", Path("/usr/bin/env"))


def test_an_installation_whose_path_has_a_space(tmp_path):
    folder = tmp_path / "my packages"
    shutil.copytree(str(package_files("_canonical_llama")), folder / "_canonical_llama")
    environment = {**command.ENVIRONMENT, "PYTHONPATH": str(folder), "LD_PRELOAD": "libresolv.so.2"}
    maps = subprocess.check_output(
        [command.COMMAND, "run", "cat", "/proc/self/maps"], env=environment, text=True
    )
    assert "my packages/_canonical_llama/libcanonical_llama_preload.so" in maps
    assert "libresolv" in maps


def test_chains_of_a_program_that_opens_llama_cpp_late():
    program = Path(__file__).parent / "support/own_chains.py"
    result = command.run("run", "--yield-above", 1, "--", sys.executable, program, files.tiny_model("gpt-2"))
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == [
        "before a model: greedy",
        "plain: canonical-filter greedy",
        "a draft's: top-k",
        "top-k that draws: canonical-filter top-k top-k greedy",
        "with a grammar: top-k grammar canonical-filter greedy",
        "its clone: top-k grammar canonical-filter greedy",
        "not through the hooks, cloned: greedy",
        "western",
        "a bias is no grammar: True",
    ]
    assert "whose model is unknown" in result.stderr
    assert "grammar, which always wins" in result.stderr
