"""Measures llama-server with and without `canonical-llama run`: speed, memory, cache and words."""

import argparse
import contextlib
import random
import re
import statistics
import time
from pathlib import Path

from common.llama_server import UNTRUNCATED, Server, serving, through_run

from canonical_llama._models import store

WAYS = {"stock": [], "run": through_run(), "run --yield-above 1": through_run("--yield-above", 1)}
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


def speed(command: list[object], rounds: int) -> None:
    """Whole requests, in turns, so that a drifting machine slows each way alike."""
    with contextlib.ExitStack() as stack:
        servers = [(way, stack.enter_context(serving([*start, *command]))) for way, start in WAYS.items()]
        times: dict[str, list[float]] = {way: [] for way in WAYS}
        for seed in range(rounds + 1):
            for way, server in random.Random(seed).sample(servers, len(servers)):
                time.sleep(0.05)  # the last server's threads still spin
                times[way].append(seconds(server, seed))
    for way, each in times.items():
        ratios = [stock / own for stock, own in zip(times["stock"][1:], each[1:], strict=True)]
        low, middle, high = statistics.quantiles(ratios)
        rate = LENGTH / statistics.median(each[1:])
        print(f"{way}: {rate:.1f} tokens a second, {middle:.3f} of stock (quartiles {low:.3f}, {high:.3f})")


def resident_kib(server: Server) -> int:
    return int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[0])


def memory(command: list[object], requests: int) -> None:
    for way in ("stock", "run"):
        with serving([*WAYS[way], *command, "--cache-ram", 0]) as server:
            readings = []
            for seed in range(1, requests + 1):
                grammar = "root ::= [a-z ]+" if seed % 50 == 0 else ""
                list(server.stream("/completion", prompt=PROMPT, n_predict=2, seed=seed, grammar=grammar))
                if seed % max(requests // 4, 1) == 0:
                    readings.append(f"{resident_kib(server):,} KiB after {seed:,}")
        print(f"{way}: {', '.join(readings)}")


def words(command: list[object], chats: int, names: int) -> None:
    for way, start in WAYS.items():
        with serving([*start, *command]) as server:
            turns = [turn for seed in range(chats) for turn in server.evaluated_again(CHATS[seed % 2], seed)]
            again, cached, _ = map(sum, zip(*turns, strict=True))
            split = sum(
                not server.is_canonical(
                    server.continuation(PROMPT, n_predict=LENGTH, seed=seed, **UNTRUNCATED)
                )
                for seed in range(OUTPUTS)
            )
            print(
                f"{way}: {again} of {cached} cached tokens evaluated again, {split} of {OUTPUTS} outputs not "
                f"canonical, {server.names_copied(names)} of {names} names copied"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "memory", "words"])
    parser.add_argument("--server", default="llama-server")
    parser.add_argument("--model", "-m", help="default: SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=100, help="of speed")
    parser.add_argument("--requests", type=int, default=2000, help="of memory")
    parser.add_argument("--chats", type=int, default=4, help="of words")
    parser.add_argument("--names", type=int, default=100, help="of words")
    arguments = parser.parse_args()
    command = [arguments.server, "-m", store.resolve(arguments.model), "-c", 1024, "-np", 1]
    command += ["-t", arguments.threads, "-tb", arguments.threads]
    if arguments.part == "speed":
        speed(command, arguments.rounds)
    elif arguments.part == "memory":
        memory(command, arguments.requests)
    else:
        words(command, arguments.chats, arguments.names)


if __name__ == "__main__":
    main()
