"""Recall on public data, by the benchmark's method."""

import pytest

from benchmarks.search import DATA, joined, marketplace_of, read, recall

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/tool-search")


def recall_at_five(name, method, choose=list):
    marketplace, ids = marketplace_of(read(DATA / name / "tools.jsonl"), method)
    return recall(marketplace, ids, choose(read(DATA / name / "queries.jsonl")))[1]


@pytest.mark.parametrize(
    ("name", "method", "floor"),
    [("bfcl", "words", 86), ("toole", "words", 68), ("bfcl", "semantic", 90), ("toole", "semantic", 80)],
)
def test_recall_reaches_its_floor(name, method, floor):
    assert recall_at_five(name, method) >= floor


@pytest.mark.parametrize(
    ("name", "method", "floor"), [("toole", "words", 80), ("bfcl", "words", 92), ("toole", "semantic", 87)]
)
def test_examples_raise_recall_on_other_queries(name, method, floor):
    queries = read(DATA / name / "queries.jsonl")
    marketplace, ids = marketplace_of(read(DATA / name / "tools.jsonl"), method, queries[::2])
    assert recall(marketplace, ids, queries[1::2])[1] >= floor


def test_each_part_of_a_request_finds_its_tool():
    assert recall_at_five("toole", "words", joined) >= 58
