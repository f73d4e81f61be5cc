"""Hosts that cannot be served are refused clearly, and before any work."""

import ast
import inspect
import shutil
import subprocess
import sys
from pathlib import Path

import llama_cpp
import pytest
from common import assets
from support.command import COMMAND, ENVIRONMENT

import canonical_llama as cl
from canonical_llama._native import compat

PACKAGE = Path(cl.__file__).parent
HOST = Path(llama_cpp.__file__).parent


def python(code, *arguments, **environment):
    return program(sys.executable, "-c", code, *arguments, **environment)


def program(*command, **environment):
    settings = {**ENVIRONMENT, **{name: str(value) for name, value in environment.items()}}
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=settings, timeout=300)


@pytest.mark.parametrize("method", ["generate", "sample", "_create_completion"])
def test_a_fork_that_renames_an_argument(tiny, monkeypatch, method):
    """As JamePeng's does."""

    def renamed(*_arguments):
        raise AssertionError("it must not be called")

    stock = inspect.signature(getattr(llama_cpp.Llama, method))
    parameters = [p.replace(name=p.name.replace("presence", "present")) for p in stock.parameters.values()]
    renamed.__signature__ = stock.replace(parameters=parameters)
    monkeypatch.setattr(llama_cpp.Llama, method, renamed)
    with pytest.raises(RuntimeError, match=f"not supported: its Llama.{method} takes no presence_penalty"):
        cl.attach(tiny)


@pytest.mark.parametrize("name", compat.MODULE_NAMES.split())
def test_a_host_that_lacks_a_name(tiny, monkeypatch, name):
    if name in ("LlamaTokenizer.detokenize", "llama_sampler_i._fields_"):  # these cannot be deleted
        monkeypatch.setattr(f"llama_cpp.{name.partition('.')[0]}", object)
    else:
        monkeypatch.delattr(f"llama_cpp.{name}")
    with pytest.raises(RuntimeError, match=f"not supported: it has no {name}"):
        cl.attach(tiny)
    with pytest.raises(RuntimeError, match="not supported"):
        cl.Vocabulary.from_gguf(assets.vocabulary("gpt-2"))


@pytest.mark.parametrize("name", ["_seed", "_chat_handlers", "tokenizer_"])
def test_a_llama_that_lacks_a_name(tiny, monkeypatch, name):
    monkeypatch.delattr(tiny, name)
    with pytest.raises(RuntimeError, match=f"not supported: its Llama has no {name}"):
        cl.attach(tiny)


def test_a_server_that_lacks_a_name(monkeypatch):
    compat.check_server()
    monkeypatch.delattr("llama_cpp.server.model.LlamaProxy")
    with pytest.raises(RuntimeError, match="not supported: its server has no LlamaProxy"):
        compat.check_server()


def test_serve_refuses_such_a_server_in_one_line():
    code = """
import llama_cpp.server.model
del llama_cpp.server.model.LlamaProxy
from canonical_llama._cli.app import main
main()
"""
    result = python(code, "serve", "-m", assets.vocabulary("gpt-2"))
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "its server has no LlamaProxy" in result.stderr


@pytest.mark.parametrize("command", [["doctor"], ["audit", __file__], ["generate", "Hello"]])
def test_a_command_refuses_a_fork_in_one_line(command):
    """JamePeng's has no llama_log_callback in either place."""
    code = """
import llama_cpp
del llama_cpp.llama_log_callback, llama_cpp._logger.llama_log_callback
from canonical_llama._cli.app import main
main()
"""
    result = python(code, *command, "-m", assets.vocabulary("gpt-2"))
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert "has no _logger.llama_log_callback" in result.stderr


def test_the_library_may_be_elsewhere(tmp_path):
    """The host is installed with no llama.cpp of its own."""
    shutil.copytree(HOST, tmp_path / "llama_cpp", ignore=shutil.ignore_patterns("lib"))
    code = """
import sys, llama_cpp, canonical_llama as cl
print(llama_cpp.__file__, cl.Vocabulary.from_gguf(sys.argv[1]).canonicalize([7421, 1142]))
"""
    result = python(code, assets.vocabulary("gpt-2"), PYTHONPATH=tmp_path, LLAMA_CPP_LIB_PATH=HOST / "lib")
    assert result.stdout == f"{tmp_path / 'llama_cpp/__init__.py'} [8830]\n", result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it names a library's file")
@pytest.mark.parametrize("contents", ["nothing", "another library"])
def test_a_wrong_library_path_is_named(tmp_path, contents):
    if contents != "nothing":
        (tmp_path / "libllama.so").symlink_to(HOST / "lib/libggml-base.so")
    cause = f"LLAMA_CPP_LIB_PATH ({tmp_path}) must hold"
    last = python("import canonical_llama", LLAMA_CPP_LIB_PATH=tmp_path).stderr.splitlines()[-1]
    assert last.startswith("ImportError: llama-cpp-python cannot be imported")
    assert cause in last
    for command in ([COMMAND], [sys.executable, "-m", "canonical_llama"]):
        result = program(*command, "doctor", LLAMA_CPP_LIB_PATH=tmp_path)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert cause in result.stderr


def host_names_in(tree):
    """Private names that are not the module's own, and all that is taken from the low-level API."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            is_hosts = owner in ("api", "compat.api")
            if is_hosts or (node.attr.startswith("_") and owner not in ("self", "cls")):
                yield node.attr
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("llama_cpp"):
            names = [*node.module.split("."), *(alias.name for alias in node.names)]
            yield from (name for name in names if name.startswith("_"))
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "setattr"):
            names = [name.value for name in node.args[1:2] if isinstance(name, ast.Constant)]
            yield from (name for name in names if name.startswith("_"))


def test_every_private_name_of_the_host_is_checked():
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("*.py")]
    ours = {
        node.name if isinstance(node, ast.FunctionDef) else node.attr
        for tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
        or (
            isinstance(node, ast.Attribute)
            and isinstance(node.ctx, ast.Store)
            and ast.unparse(node.value) == "self"
        )
    }
    host_text = "".join(path.read_text(encoding="utf-8") for path in HOST.glob("*.py"))
    used = {name for tree in trees for name in host_names_in(tree) if not name.startswith("__")}
    used = {
        name
        for name in used - {"_replace", "_asdict", "_exit"}
        if name not in ours or f"self.{name} " in host_text
    }
    lists = [value for name, value in vars(compat).items() if name.endswith("_NAMES")]
    assert {"_batch", "_requires_eval", "llama_log_set"} <= used
    assert used - set(" ".join(lists).replace(".", " ").split()) == set()
