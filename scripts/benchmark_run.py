"""Measures llama-server with and without `canonical-llama run`: speed, memory, cache and words."""

import argparse
import contextlib
import random
import re
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from common.llama_server import UNTRUNCATED, Server, serving, through_run
from common.markdown import write_table

from canonical_llama._models import store

Row = list[str]

WAYS = {"Stock": [], "`run`": through_run(), "`--yield-above 1`": through_run("--yield-above", 1)}
PROMPT = "Die Geschichte der Stadt beginnt im"
CHATS = [
    ["Erzähle mir auf Deutsch von Hamburg.", "Was kann man dort sehen?", "Und im Winter?", "Danke."],
    ["Bana Türkçe olarak İzmir'i anlat.", "Orada neler görülür?", "Peki kışın?", "Sağ ol."],
]
LENGTH, OUTPUTS = 32, 20


def seconds(server: Server, seed: int) -> float:
    start = time.perf_counter()
    reply = server.post("/completion", prompt=PROMPT, n_predict=LENGTH, ignore_eos=True, seed=seed)
    if reply["tokens_predicted"] != LENGTH:
        raise RuntimeError("the servers wrote different numbers of tokens")
    return time.perf_counter() - start


def speed(command: list[object], rounds: int) -> Iterator[Row]:
    """Whole requests, in turns, so that a drifting machine slows each way alike."""
    with contextlib.ExitStack() as stack:
        servers = [(way, stack.enter_context(serving([*start, *command]))) for way, start in WAYS.items()]
        times: dict[str, list[float]] = {way: [] for way in WAYS}
        for seed in range(rounds + 1):
            for way, server in random.Random(seed).sample(servers, len(servers)):
                time.sleep(0.05)  # the last server's threads still spin
                times[way].append(seconds(server, seed))
    stock, *others = (each[1:] for each in times.values())
    ratios = (
        statistics.quantiles([one / own for one, own in zip(stock, each, strict=True)]) for each in others
    )
    yield [
        f"speed beside stock's in {rounds} requests, median and quartiles",
        "",
        *("{1:.2f} ({0:.2f}, {2:.2f})".format(*each) for each in ratios),
    ]


def resident_kib(server: Server) -> int:
    return int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[0])


def memory(command: list[object], requests: int) -> Iterator[Row]:
    cells, marks = [], (requests // 4, requests)
    for start in list(WAYS.values())[:2]:
        with serving([*start, *command, "--cache-ram", 0]) as server:
            readings = []
            for seed in range(1, requests + 1):
                grammar = "root ::= [a-z ]+" if seed % 50 == 0 else ""
                list(server.stream("/completion", prompt=PROMPT, n_predict=2, seed=seed, grammar=grammar))
                readings += [f"{resident_kib(server):,}"] if seed in marks else []
        cells.append(" and ".join(readings))
    yield [f"resident KiB after {marks[0]:,} and {marks[1]:,} requests", *cells, ""]


def words(command: list[object], chats: int, names: int) -> Iterator[Row]:
    again_row = [f"cached tokens evaluated again, in {chats} German and Turkish chats at temperature 1"]
    split_row, names_row = (
        [f"German outputs of {LENGTH} tokens that are not canonical"],
        ["made-up names copied"],
    )
    for start in WAYS.values():
        with serving([*start, *command]) as server:
            turns = [turn for seed in range(chats) for turn in server.evaluated_again(CHATS[seed % 2], seed)]
            again, cached, _ = map(sum, zip(*turns, strict=True))
            outputs = (
                server.continuation(PROMPT, n_predict=LENGTH, seed=seed, **UNTRUNCATED)
                for seed in range(OUTPUTS)
            )
            again_row.append(f"{again} of {cached}")
            split_row.append(f"{sum(not server.is_canonical(ids) for ids in outputs)} of {OUTPUTS}")
            names_row.append(f"{server.names_copied(names)} of {names}")
    yield from (again_row, split_row, names_row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="llama-server")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=200, help="of speed")
    parser.add_argument("--requests", type=int, default=2000, help="of memory")
    parser.add_argument("--chats", type=int, default=4, help="of words")
    parser.add_argument("--names", type=int, default=100, help="of words")
    asked = parser.parse_args()
    command = [
        asked.server,
        "-m",
        store.resolve(None),
        "-c",
        1024,
        "-np",
        1,
        "-t",
        asked.threads,
        "-tb",
        asked.threads,
    ]
    rows = [
        *words(command, asked.chats, asked.names),
        *speed(command, asked.rounds),
        *memory(command, asked.requests),
    ]
    write_table("run.md", "figures", ("Measure", *WAYS), rows)


if __name__ == "__main__":
    main()
