"""Search by words: BM25 in SQLite's FTS5, with stemming, split identifiers and pairs of Chinese characters."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from regnexe_core.plugins.descriptors import TASK_PARAMETERS, CapabilityDescriptor, plugin_of
from regnexe_core.search.multi_query import Scores, rank_by_parts

MAX_QUERY_WORDS = 200
_STOP_WORDS = frozenset(
    """
    a about after all also am an and any are as at be been being but by can could d did do does for from had has have he
    hello help her here hey hi his how i if in into is it its just know like ll m may me might much my need of on or our
    please re s shall she should so some such t tell than thank thanks that the their them then there these they this
    those to us ve very want was we were what when where which while who why will with would you your
    """.split()  # noqa: SIM905
)
_STOP_CHARACTERS = frozenset("的了吗呢吧啊是在和与或我你您他她它们这那个一下请帮把给想要有么什怎样好谢")
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_CHARACTER = re.compile(f"[{_UNSPACED}]")
_WORD = re.compile(rf"[{_UNSPACED}]+|[^\W_{_UNSPACED}]+")
_CAMEL_HUMP = re.compile(r"(?=[A-Z])(?:(?<=[a-z0-9])|(?<=[A-Z])(?=.[a-z]))")
_HUMPED = re.compile(r"(?<![A-Za-z0-9])[A-Za-z0-9]{1,20}[A-Z][A-Za-z0-9]{0,20}")


def words(text: str) -> list[str]:
    """In lower case. A script without spaces gives each pair of neighbouring characters."""
    runs = _WORD.findall(_CAMEL_HUMP.sub(" ", unicodedata.normalize("NFKC", text)).lower())
    return runs if text.isascii() else [word for run in runs for word in _pairs(run)]


def _pairs(run: str) -> list[str]:
    if len(run) > 1 and _CHARACTER.match(run):
        return [run[start : start + 2] for start in range(len(run) - 1)]
    return [run]


def parameter_text(schema: Any) -> Iterator[str]:
    """Names, descriptions and enum values, nested ones too."""
    if isinstance(schema, list):
        for each in schema:
            yield from parameter_text(each)
    elif isinstance(schema, dict) and schema != TASK_PARAMETERS:
        yield str(schema.get("description", ""))
        yield from map(str, schema.get("enum", ()))
        for name, inner in schema.get("properties", {}).items():
            yield name
            yield from parameter_text(inner)
        yield from parameter_text(list(schema.get("$defs", {}).values()))
        for key in ("items", "anyOf", "oneOf", "allOf"):
            if key in schema:
                yield from parameter_text(schema[key])


class WordRanker:
    def __init__(self) -> None:
        import sqlite3

        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.execute(
            "CREATE VIRTUAL TABLE entries USING fts5(name, description, parameters, tokenize='porter unicode61')"
        )
        # FTS5 gives no weight to a word that half the rows have, which in a small marketplace may be the very word
        # that matters. Rows that no query can match keep every word rarer than that.
        with self._database as database:
            filler = [(-row, "\ue000 " * 20) for row in range(1, 51)]
            database.executemany("INSERT INTO entries (rowid, description) VALUES (?, ?)", filler)
        self._rows: dict[str, int] = {}
        self._ids: dict[int, str] = {}
        self._last_row = 0

    def __del__(self) -> None:
        self._database.close()

    def update(self, added: Sequence[CapabilityDescriptor], removed: Sequence[str]) -> None:
        gone = [self._rows.pop(id) for id in removed if id in self._rows]
        for row in gone:
            del self._ids[row]
        with self._database as database:
            database.executemany("DELETE FROM entries WHERE rowid = ?", [(row,) for row in gone])
            database.executemany(
                "INSERT INTO entries (rowid, name, description, parameters) VALUES (?, ?, ?, ?)",
                map(self._entry, added),
            )

    def _entry(self, capability: CapabilityDescriptor) -> tuple[Any, ...]:
        row = self._last_row = self._last_row + 1
        self._rows[capability.capability_id], self._ids[row] = row, capability.capability_id
        description = " ".join([capability.description, *capability.tags])
        plugin = plugin_of(capability).description
        rest = [*parameter_text(capability.parameters), plugin if plugin != capability.description else ""]
        # People type "github" for "GitHub", so a split word is also kept whole.
        rest += [
            word.lower() for word in _HUMPED.findall(f"{capability.capability_id} {description}") if not word.isupper()
        ]
        columns = capability.capability_id, description, " ".join(rest)
        return row, *(" ".join(words(column) + _CHARACTER.findall(column)) for column in columns)

    def rank(self, query: str, limit: int) -> list[tuple[str, float]]:
        return rank_by_parts(self.scores, query, limit, lift=0.5)

    def scores(self, text: str, limit: int) -> Scores:
        for expression in filter(None, _expressions(text)):
            rows = self._database.execute(
                "SELECT rowid, bm25(entries, 3, 2, 1) AS score FROM entries WHERE entries MATCH ? "
                "ORDER BY score, rowid LIMIT ?",
                (expression, limit),
            ).fetchall()
            if rows:
                return {self._ids[row]: -score for row, score in rows}
        return {}


def _expressions(text: str) -> Iterator[str]:
    """What to ask FTS5, each only if the one before found nothing."""
    found = words(text)
    telling = [word for word in found if word not in _STOP_WORDS and not _STOP_CHARACTERS.issuperset(word)]
    if found and not telling:
        yield f"name: ({_joined('AND', found)})"
    yield _joined("OR", telling)
    yield _joined("OR", [each for each in _CHARACTER.findall(text) if each not in _STOP_CHARACTERS])


def _joined(operator: str, terms: list[str]) -> str:
    # Each term is quoted, and holds no quotation mark, so no text is read as FTS5 syntax.
    return f" {operator} ".join(f'"{term}"' for term in list(dict.fromkeys(terms))[:MAX_QUERY_WORDS])
