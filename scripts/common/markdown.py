"""Prints and writes the tables of the docs."""

import contextlib
import io
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def print_row(*cells):
    print(_line(cells), flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def write_table(page, name, titles, rows):
    """Prints a table, and puts it in docs/`page` between the comments `<!-- name -->` and `<!-- end -->`."""
    table = "\n".join([_line(titles), "|---" * len(titles) + "|", *map(_line, rows)])
    print(f"\n{table}", flush=True)
    path, opening = DOCS / page, f"<!-- {name} -->\n"
    before, rest = path.read_text(encoding="utf-8").split(opening)
    path.write_text(f"{before}{opening}{table}\n{rest[rest.index('<!-- end -->') :]}", encoding="utf-8")


@contextlib.contextmanager
def into_the_manual(page, name):
    """The table that is printed meanwhile is written there too."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        yield
    titles, _, *rows = (line for line in printed.getvalue().splitlines() if line.startswith("|"))
    cells = [line[2:-2].split(" | ") for line in (titles, *rows)]
    write_table(page, name, cells[0], cells[1:])


def _line(cells):
    return f"| {' | '.join(map(str, cells))} |"
