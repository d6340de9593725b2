"""How the value that a tool returns becomes content."""

import email
import itertools
import json
import sqlite3
import threading
from collections import UserString, namedtuple
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from xml.etree import ElementTree

import attrs
import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel

from regnexe_core import File, ToolError, tool
from regnexe_core.extend import to_content
from regnexe_core.plugins import results
from tests.support.agents import run, with_tools
from tests.support.model_server import call


@dataclass(frozen=True)
class Box:
    content: object


class Note(BaseModel):
    text: str = ""
    counts: dict = {}


@attrs.define
class Report:
    table: object
    key: str = attrs.field(default="secret", repr=False)


class Shortened:
    def __repr__(self):
        return f"Shortened({pd.DataFrame({'n': range(70)})})"


def as_json(value):
    return json.loads(to_content(value).text)


def row():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute("SELECT 1 AS id").fetchone()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (pd.DataFrame({"n": range(70)}), [{"n": n} for n in range(70)]),
        (
            {"table": pd.DataFrame({"n": [1, None]}, index=["a", "b"])},
            {"table": [{"index": "a", "n": 1}, {"index": "b", "n": None}]},
        ),
        (pd.DataFrame({"n": [1]}, index=[2030]), [{"index": 2030, "n": 1}]),
        (Report(pd.Series(range(70))), {"table": list(range(70))}),
        ([UserString("ab"), email.message_from_string("To: a\n\nHello")], ["ab", "To: a\n\nHello"]),
        (pd.Series(range(70)), list(range(70))),
        (np.arange(2000), list(range(2000))),
        (Box(np.float32(0.5)), {"content": 0.5}),
        (row(), {"id": 1}),
        ({1: "a", "1": "b", date(2030, 1, 2): Decimal("1.10")}, {"1": "a", "1_": "b", "2030-01-02": "1.10"}),
        ({"keys": {"a": 1}.keys(), "lazy": map(str, range(2))}, {"keys": ["a"], "lazy": ["0", "1"]}),
        (namedtuple("Pair", "a b")(1, 2), [1, 2]),
    ],
)
def test_all_of_a_values_data_becomes_json(value, expected):
    assert as_json(value) == expected


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: {"a": [text]},
        lambda text: {text: 1},
        Box,
        lambda text: Note.model_construct(text=text),
        lambda text: Note(counts={text: 1}),
    ],
)
def test_a_lone_surrogate_is_repaired_wherever_it_is(wrap):
    assert "caf\ufffd!" in to_content(wrap("caf\udce9!")).text


@pytest.mark.parametrize(
    "value",
    [
        object(),
        {"lock": threading.Lock()},
        [len],
        Box(object()),
        Shortened(),
        ElementTree.Element("a"),
        pd.DataFrame({"n": [1]}).groupby("n"),
    ],
)
def test_a_value_that_has_only_a_meaningless_repr_is_an_error(value):
    with pytest.raises(ToolError, match="has no form in JSON"):
        to_content(value)


def test_files_are_taken_out_at_any_depth():
    chart = File(b"png", "image/png", name="chart.png")
    assert (to_content(["Sales", chart]).text, to_content(["Sales", chart]).files) == ("Sales", (chart,))
    assert (as_json({"a": Box(chart)}), to_content({"a": Box(chart)}).files) == (
        {"a": {"content": "chart.png"}},
        (chart,),
    )


@pytest.mark.parametrize("wrap", [lambda items: items, lambda items: {"a": [items]}, Box])
@pytest.mark.parametrize("item", [1, "x" * 10_000], ids=["many values", "long text"])
def test_an_endless_generator_ends_at_the_size_limit_and_is_closed(monkeypatch, wrap, item):
    monkeypatch.setattr(results, "MAX_RESULT_VALUES", 10_000)
    closed = []

    def endless():
        try:
            yield from itertools.repeat(item)
        finally:
            closed.append(True)

    transcript = run(with_tools(tool(name="t")(lambda: wrap(endless()))), [call("t"), "Done."])
    assert ("its result cannot be used" in transcript.errors[0], closed) == (True, [True])


@pytest.mark.parametrize("make", [lambda: np.zeros(10_000), lambda: {"text": "x" * 10_000}, lambda: bytearray(10_000)])
@pytest.mark.parametrize("is_async", [False, True])
def test_few_large_items_meet_the_limit_as_many_small_ones_do(monkeypatch, make, is_async):
    monkeypatch.setattr(results, "MAX_RESULT_CHARACTERS", 100_000)
    made = []

    def items():
        while len(made) < 100:
            made.append(make())
            yield made[-1]

    async def awaited():
        for item in items():
            yield item

    transcript = run(with_tools(tool(name="t")(lambda: awaited() if is_async else items())), [call("t"), "Done."])
    assert ("longer than 100,000 characters" in transcript.errors[0], len(made) <= 11) == (True, True)


def test_a_slow_generator_is_not_read_past_the_timeout():
    stopped = threading.Event()

    def slow():
        try:
            while not stopped.wait(0.01):
                yield 1
        finally:
            stopped.set()

    transcript = run(
        with_tools(tool(name="t", timeout=0.2, read_only=True)(lambda: {"rows": slow()})), [call("t"), "Done."]
    )
    assert len(transcript.errors) == 1
    assert stopped.wait(30)


def test_a_value_that_contains_itself_is_an_error():
    circle = {}
    circle["a"] = circle["b"] = circle
    assert "contains itself" in run(with_tools(tool(name="t")(lambda: circle)), [call("t"), "Done."]).errors[0]


def test_a_structured_array_keeps_the_names_of_its_fields():
    assert as_json(np.array([(1, 2.5)], dtype=[("id", "i4"), ("price", "f4")])) == [{"id": 1, "price": 2.5}]


@pytest.mark.parametrize("wrap", [bytes, bytearray, lambda data: ["Sales", data], lambda data: {"chart": data}])
def test_the_plain_bytes_of_an_image_become_a_file(wrap):
    image = b"\x89PNG\r\n\x1a\n" + bytes(100)
    content = to_content(wrap(image))
    assert [(file.data, file.media_type) for file in content.files] == [(image, "image/png")]
    assert "iVBOR" not in content.text
