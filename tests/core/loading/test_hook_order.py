"""pluggy's options on the implementations of our hooks."""

import pytest

from regnexe_core import PluginError, RegnexeAgentBuilder
from regnexe_core.extend import hookimpl


class Named:
    def __init__(self, name):
        self.name = name

    def update(self, added, removed): ...

    def rank(self, query, limit):
        return [(self.name, 1.0)]


def offering(name, **options):
    class Hooks:
        @hookimpl(**options)
        def regnexe_rankers(self):
            return {"mine": lambda: Named(name)}

    return Hooks()


def winner(*hooks):
    builder = RegnexeAgentBuilder().with_skill("a", {}).with_skill("b", {}).with_search("mine")
    for each in hooks:
        builder.with_hooks(each)
    return builder.build().marketplace.search("anything")[0].capability_id


@pytest.mark.parametrize(
    ("first", "second", "expected"), [({}, {}, "a"), ({}, {"tryfirst": True}, "b"), ({"trylast": True}, {}, "b")]
)
def test_the_implementation_that_is_called_first_wins_a_name(first, second, expected):
    assert winner(offering("a", **first), offering("b", **second)) == expected


class Reversing:
    @hookimpl(wrapper=True, specname="regnexe_rankers")
    def regnexe_reverse(self):
        return (yield)[::-1]


class OldStyleReversing:
    @hookimpl(hookwrapper=True)
    def regnexe_rankers(self):
        outcome = yield
        outcome.force_result(outcome.get_result()[::-1])


class Failing:
    @hookimpl
    def regnexe_rankers(self):
        raise OSError("No disk.")


@pytest.mark.parametrize("wrapper", [Reversing, OldStyleReversing])
def test_a_wrapper_sees_and_changes_the_results(wrapper):
    assert winner(offering("a"), wrapper(), offering("b")) == "b"


def test_a_failure_inside_a_wrapper_is_reported():
    with pytest.raises(PluginError, match=r"regnexe_rankers of .*OSError: No disk"):
        winner(Reversing(), Failing())
