"""Time lensolve beside its peers, and print the tables of the manual in Markdown.

    python benchmarks/compare.py NAME... [--quick]

Each NAME is a module ``compare_NAME.py`` in this folder, whose ``table(quick)`` yields a row of
headings, then rows of cells, then any remarks as strings. Libraries are held to one thread.
"""

import argparse
from importlib import import_module
from pathlib import Path

from threadpoolctl import threadpool_limits


def show(rows):
    print("| " + " | ".join(headings := next(rows)) + " |")
    print("|" + "---|" * len(headings))
    for row in rows:
        print(
            f"\n{row}" if isinstance(row, str) else f"| {' | '.join(map(str, row))} |", flush=True
        )
    print()


def main():
    modules = sorted(Path(__file__).parent.glob("compare_*.py"))
    names = [path.stem.removeprefix("compare_") for path in modules]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+", choices=names)
    parser.add_argument("--quick", action="store_true", help="run the smallest cases only")
    arguments = parser.parse_args()
    for name in arguments.names:
        module = import_module(f"compare_{name}")  # first, as limits reach only loaded libraries
        with threadpool_limits(1):
            show(module.table(arguments.quick))


if __name__ == "__main__":
    main()
