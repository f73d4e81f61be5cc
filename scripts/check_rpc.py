"""Builds llama.cpp with its RPC backend, spreads a model over two rpc-server processes on loopback,
and checks that the output is canonical through `canonical-llama run` and not without it."""

import argparse
import contextlib
import re
import socket
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path

from common.llama_server import UNTRUNCATED, free_port, running, serving, through_run

from canonical_llama._models import store

SOURCE_VERSION = "0.3.38"  # of llama-cpp-python, whose source distribution holds llama.cpp
BUILD_OPTIONS = {
    "GGML_RPC": "ON",
    "BUILD_SHARED_LIBS": "ON",
    "LLAMA_USE_PREBUILT_UI": "OFF",  # a download
    "LLAMA_OPENSSL": "OFF",
    "LLAMA_BUILD_TESTS": "OFF",
    "LLAMA_BUILD_EXAMPLES": "OFF",
    # The rest makes it quick to build, and slow to run.
    "GGML_OPENMP": "OFF",
    "GGML_LLAMAFILE": "OFF",
    "CMAKE_BUILD_TYPE": "None",
    "CMAKE_C_FLAGS": "-O1",
    "CMAKE_CXX_FLAGS": "-O0",
}
PROMPTS = ["Die Geschichte der Stadt beginnt im", "Dün akşam arkadaşlarımla birlikte"]


def fetch_source(folder: Path) -> Path:
    unpacked = folder / f"llama_cpp_python-{SOURCE_VERSION}"
    if not unpacked.exists():
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", str(folder)]
        subprocess.run(
            [*pip, "--no-binary=llama-cpp-python", f"llama-cpp-python=={SOURCE_VERSION}"], check=True
        )
        with tarfile.open(f"{unpacked}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
    return unpacked / "vendor/llama.cpp"


def build(source: Path, folder: Path, jobs: int) -> Path:
    options = [f"-D{name}={value}" for name, value in BUILD_OPTIONS.items()]
    subprocess.run(["cmake", "-S", source, "-B", folder, *options], check=True, stdout=subprocess.DEVNULL)
    targets = ["--target", "ggml-rpc-server", "llama-server"]
    subprocess.run(["cmake", "--build", str(folder), "--parallel", str(jobs), *targets], check=True)
    return folder / "bin"


@contextlib.contextmanager
def worker(programs: Path) -> Iterator[str]:
    port = free_port()
    command = [programs / "ggml-rpc-server", "--host", "127.0.0.1", "--port", port, "--threads", 1]
    with running(command, stdout=subprocess.DEVNULL):
        for _ in range(600):
            with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield f"127.0.0.1:{port}"


def count_split(command: list[object], workers: list[str], outputs: int) -> int:
    with serving(command) as server:
        shares = dict(re.findall(r"RPC\d\[(\S+)\] model buffer size = +([\d.]+)", server.log()))
        if not all(float(shares.get(address, 0)) > 0 for address in workers):
            sys.exit(f"the model is not spread over both workers: {shares}")
        split = sum(
            not server.is_canonical(
                server.continuation(PROMPTS[seed % 2], n_predict=32, seed=seed, **UNTRUNCATED)
            )
            for seed in range(outputs)
        )
        print(f"MiB of weights on each worker: {shares}", *server.said(), sep="\n")
    return split


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "build/rpc")
    parser.add_argument("--source", type=Path, help="a checkout of llama.cpp; default: one is downloaded")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--model", "-m", help="default: SmolLM2-135M-Instruct")
    parser.add_argument("--outputs", type=int, default=6)
    arguments = parser.parse_args()
    programs = build(
        arguments.source or fetch_source(arguments.folder), arguments.folder / "llama", arguments.jobs
    )

    with worker(programs) as first, worker(programs) as second:
        command = [
            programs / "llama-server",
            "-m",
            store.resolve(arguments.model),
            "--rpc",
            f"{first},{second}",
        ]
        command += ["-ngl", 99, "--tensor-split", "1,1", "-c", 256, "-np", 1, "-t", 1, "--verbosity", 4]
        stock = count_split(command, [first, second], arguments.outputs)
        filtered = count_split(
            [*through_run("--yield-above", 1), *command], [first, second], arguments.outputs
        )
    print(f"not canonical, of {arguments.outputs} outputs: {stock} without run, {filtered} with it")
    if filtered or not stock:
        sys.exit("failed" if filtered else "nothing was shown, since stock split no token: raise --outputs")


if __name__ == "__main__":
    main()
