"""Binary interfaces: our copies of llama.cpp's declarations, and the version in our own soname."""

import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import llama_cpp
import pytest
from support.programs import llama_program

CSRC = Path(__file__).parents[1] / "csrc"
SHIPPED = Path(llama_cpp.__file__).parents[1] / "include"
LISTS = {
    path.relative_to(CSRC).as_posix(): re.findall(r"^#define (\w+_FUNCTIONS)\(F\)", text, re.MULTILINE)
    for path in sorted([*CSRC.glob("llama/*.[ch]"), *CSRC.glob("preload/*.[ch]")])
    if "_FUNCTIONS(F)" in (text := path.read_text(encoding="utf-8"))
} | {"llama/load.c": []}


def compile_against(headers, source):
    declared = (headers / "llama.h").read_text(encoding="utf-8")
    if source == "llama/device.c" and "backend_apply" not in declared:
        pytest.skip("this llama.cpp cannot sample on the device")
    flags = [
        f"-DHAS_{field.upper()}" for field in ("backend_init", "backend_reset") if f"(*{field})" in declared
    ]
    flags += ["-DIS_LOAD"] * (source == "llama/load.c")
    flags += [
        f'-DSOURCE="{source}"',
        "-DLISTS=" + " ".join(f"{name}(SAME_SIGNATURE)" for name in LISTS[source]),
    ]
    flags += [f"-I{folder}" for folder in (CSRC, CSRC / "include", headers)]
    command = [os.environ.get("CC", "cc"), "-std=c11", "-fsyntax-only", *flags, CSRC / "tests/abi.c"]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("source", LISTS)
@pytest.mark.parametrize("origin", ["llama-cpp-python", "llama-server"])
def test_our_declarations_match_the_hosts(origin, source):
    headers = SHIPPED
    if origin == "llama-server":
        headers = Path(llama_program(origin)).resolve().parents[1] / "include"
        if not (headers / "llama.h").exists():
            pytest.skip("llama-server came without its headers")
    result = compile_against(headers, source)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("source", "before", "after", "complaint"),
    [
        ("llama/host.h", r"int64_t selected;", "int32_t selected;", "llama_token_data_array.selected"),
        (
            "llama/host.h",
            r"int32_t(\s+llama_vocab_n_tokens)",
            r"int64_t\1",
            "signature of llama_vocab_n_tokens",
        ),
        ("llama/load.c", r"(ATTR_LSTRIP\s+= 1 <<) 7", r"\1 12", "value of LLAMA_TOKEN_ATTR_LSTRIP"),
    ],
)
def test_a_change_in_the_host_is_caught(tmp_path, source, before, after, complaint):
    for header in SHIPPED.glob("g[gu]*.h"):
        shutil.copy(header, tmp_path)
    changed = re.sub(before, after, (SHIPPED / "llama.h").read_text(encoding="utf-8"))
    (tmp_path / "llama.h").write_text(changed, encoding="utf-8")
    result = compile_against(tmp_path, source)
    assert result.returncode != 0
    assert complaint in result.stderr


# A line is never changed once it is released. If the test below fails, raise SOVERSION and add a line.
INTERFACE_OF_SOVERSION = {1: "565605cf4dcb7280"}


def interface_of(header):
    """A digest of the header's declarations, whatever its comments and layout."""
    code = re.sub(r"/\*.*?\*/", " ", header, flags=re.DOTALL)
    return hashlib.sha256(" ".join(re.findall(r"\w+|\S", code)).encode()).hexdigest()[:16]


def test_the_soname_changes_whenever_a_struct_does():
    header = (CSRC / "include/canonical_llama.h").read_text(encoding="utf-8")
    [version] = re.findall(r"SOVERSION (\d+)", (CSRC.parent / "CMakeLists.txt").read_text(encoding="utf-8"))
    assert interface_of(header) == INTERFACE_OF_SOVERSION[int(version)]
    assert interface_of(header.replace("/* or -1;", "/* perhaps -1;")) == interface_of(header)
    assert interface_of(header.replace("bool breaks;", "bool breaks, more;")) != interface_of(header)
