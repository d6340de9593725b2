from datetime import UTC, datetime, timedelta

import pytest
import typer

from regnexe_core.cli.formats import dollars, parse_duration, parse_since


@pytest.mark.parametrize(
    ("text", "hours"), [("30d", 720), (" 30 Days ", 720), ("1.5H", 1.5), ("2w", 336), ("90m", 1.5), ("90 MIN", 1.5)]
)
def test_an_age_is_read_as_people_type_it(text, hours):
    assert parse_duration(text) == timedelta(hours=hours)


@pytest.mark.parametrize("text", ["", "30", "d", "-1d", "6M", "6mo", "1y", "1d2h", "nan d"])
def test_an_age_that_is_ambiguous_is_refused(text):
    with pytest.raises(typer.BadParameter, match="such as 30d"):
        parse_duration(text)


def test_since_is_a_date_in_utc_or_an_age_however_long():
    assert parse_since("2030-01-31") == datetime(2030, 1, 31, tzinfo=UTC)
    assert parse_since("999999999w").year <= 1970
    with pytest.raises(typer.BadParameter, match="neither"):
        parse_since("31/01/2030")


def test_a_small_or_unknown_cost_never_looks_like_zero():
    assert [dollars(each) for each in (None, 1e-9, 0.00002, 1234.5)] == [
        "unknown",
        "<$0.000001",
        "$0.000020",
        "$1,234.5000",
    ]
