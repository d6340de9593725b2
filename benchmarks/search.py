"""Recall and cost of search: python benchmarks/search.py [--data FOLDER] [--search METHOD ...] [--only TABLE]"""

import argparse
import json
import os
import random
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import mean, median, quantiles

from regnexe_core import RegnexeAgentBuilder, Tool

DATA = Path(__file__).resolve().parents[2] / "shared" / "tool-search"
SIZE, TIMED_QUERIES, JOINED_QUERIES = 10_000, 200, 200


def read(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def marketplace_of(entries, method, examples=()):
    """Return a marketplace of the tools, and the published id of each name, since not every id is fit to be a name."""
    ids = {}
    for entry in entries:
        name = "".join(each if each.isalnum() else "_" for each in entry["id"])
        while name in ids:
            name += "_"
        ids[name] = entry["id"]
    tools = [
        Tool(
            name=name,
            description=entry["description"],
            parameters=entry["parameters"],
            handler=lambda **_: "",
            examples=[each["query"] for each in examples if entry["id"] in each["relevant"]],
        )
        for name, entry in zip(ids, entries, strict=True)
    ]
    return RegnexeAgentBuilder().with_tool(*tools).with_search(method).build().marketplace, ids


def joined(queries):
    """Requests that need several tools: two or three queries, one after the other."""
    draw = random.Random(1)
    groups = [draw.sample(queries, draw.choice([2, 3])) for _ in range(JOINED_QUERIES)]
    return [
        {
            "query": " ".join(each["query"] for each in group),
            "relevant": [id for each in group for id in each["relevant"]],
        }
        for group in groups
    ]


def recall(marketplace, ids, queries):
    """Return the recall at 1, 5 and 10, in percent."""
    results = [
        ([ids[each.capability_id] for each in marketplace.search(query["query"])], set(query["relevant"]))
        for query in queries
    ]
    return [100 * mean(len(right.intersection(found[:k])) / len(right) for found, right in results) for k in (1, 5, 10)]


def print_recall(data, methods):
    print("| Set | Search | R@1 | R@5 | R@10 | Joined, R@5 | Joined, R@10 |\n|---|---|---|---|---|---|---|")
    for folder in sorted(path.parent for path in data.glob("*/queries.jsonl")):
        queries = read(folder / "queries.jsonl")
        for method in methods:
            marketplace, ids = marketplace_of(read(folder / "tools.jsonl"), method)
            figures = recall(marketplace, ids, queries) + recall(marketplace, ids, joined(queries))[1:]
            print(f"| {folder.name} | {method} | {' | '.join(f'{each:.1f}' for each in figures)} |", flush=True)


def print_examples(data, methods):
    """Every other query is an example of its tool, and the rest are scored."""
    print("\n| Set | Search | No examples | With examples | Halves swapped | Tools with none, before and after |")
    print("|---|---|---|---|---|---|")
    for folder in sorted(path.parent for path in data.glob("*/queries.jsonl")):
        tools, queries = read(folder / "tools.jsonl"), read(folder / "queries.jsonl")
        even, odd = queries[::2], queries[1::2]
        # Examples must not bury the tools that have none, so in the last column only every other tool gets them.
        favoured = {each["id"] for each in tools[::2]}
        some = [each for each in even if favoured.issuperset(each["relevant"])]
        others = [each for each in odd if favoured.isdisjoint(each["relevant"])]
        for method in methods:
            trials = [((), odd), (even, odd), (odd, even), ((), others), (some, others)]
            *figures, after = (
                f"{recall(*marketplace_of(tools, method, given), asked)[1]:.1f}" for given, asked in trials
            )
            print(f"| {folder.name} | {method} | {' | '.join(figures)}, {after} |", flush=True)


def seconds_to_search(marketplace, query):
    start = time.process_time()
    marketplace.search(query)
    return time.process_time() - start


def print_cost(data, methods):
    entries = read(data / "bfcl/tools.jsonl")
    queries = random.Random(0).sample(read(data / "bfcl/queries.jsonl"), TIMED_QUERIES)
    print(f"\n| Search | First index of {len(entries):,} | Index of {SIZE:,}, vectors cached | Query p50 | Query p95 |")
    print("|---|---|---|---|---|")
    for method in methods:
        with tempfile.TemporaryDirectory() as os.environ["REGNEXE_HOME"]:
            first = seconds_to_search(marketplace_of(entries, method)[0], "weather")
            marketplace, _ = marketplace_of(list(islice(cycle(entries), SIZE)), method)
            index = seconds_to_search(marketplace, "weather")
            times = [1000 * seconds_to_search(marketplace, each["query"]) for each in queries]
        p50, p95 = median(times), quantiles(times, n=20)[-1]
        print(f"| {method} | {first:.2f} s | {index:.2f} s | {p50:.1f} ms | {p95:.1f} ms |", flush=True)


TABLES = {"recall": print_recall, "examples": print_examples, "cost": print_cost}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--search", nargs="+", default=["words", "semantic"])
    parser.add_argument("--only", choices=TABLES)
    options = parser.parse_args()
    for name in [options.only] if options.only else TABLES:
        TABLES[name](options.data, options.search)


if __name__ == "__main__":
    main()
