"""Writes the outcome of an evaluation: for a person, as JSON, and as JUnit XML for a CI server."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import reduce
from operator import add
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from regnexe_core.extend import Usage
from regnexe_plugins.evaluation.judging import Trial

_MAX_LINE = 400


def score(trials: Sequence[Trial]) -> float:
    """Return the share of the trials that passed."""
    return _passed(trials) / len(trials)


def explanation(trial: Trial) -> str:
    """Return what a failed trial expected, what happened instead, all its calls and what it cost."""
    repetition = f", run {trial.number}" if trial.number > 1 else ""
    lines = [f"FAILED {trial.case.name} ({trial.case.place}{repetition})"]
    for failure in trial.failures:
        lines += [f"  expected: {failure.expected}", f"  happened: {failure.happened}"]
    lines.append("  calls:" if trial.calls else "  calls: none")
    lines += [f"    {'  ' * call.depth}{call}" for call in trial.calls]
    lines.append(f"  {_spent(trial.result.usage)}")
    return "\n".join(map(_line, lines))


def as_text(trials: Sequence[Trial], minimum: float) -> str:
    """Return the explanation of each failure, and then the score."""
    total = f"{_passed(trials)} of {len(trials)} passed ({score(trials):.1%})"
    verdict = f", which is below the minimum of {minimum * 100:g}%" if score(trials) < minimum < 1 else ""
    summary = f"{total}{verdict}. {_spent(_usage(trials))}"
    return "\n\n".join([*(explanation(trial) for trial in trials if trial.failures), summary])


def as_json(trials: Sequence[Trial], minimum: float) -> dict[str, Any]:
    """Return the score and every trial, with nothing shortened."""
    return {
        "score": score(trials),
        "min": minimum,
        "passed": _passed(trials),
        "failed": len(trials) - _passed(trials),
        "total": len(trials),
        "usage": asdict(_usage(trials)),
        "cases": [
            {
                "name": trial.case.name,
                "goal": trial.case.goal,
                "place": trial.case.place,
                "run": trial.number,
                "passed": not trial.failures,
                "failures": [asdict(failure) for failure in trial.failures],
                "status": trial.result.status,
                "answer": trial.result.final_text,
                "calls": [
                    {key: getattr(call, key) for key in ("id", "arguments", "depth", "result", "is_error")}
                    for call in trial.calls
                ],
                "usage": asdict(trial.result.usage),
                "seconds": round(trial.seconds, 3),
                "session_id": trial.result.session_id,
            }
            for trial in trials
        ],
    }


def as_junit(trials: Sequence[Trial]) -> bytes:
    """Return an XML document with one test case for each trial."""
    counts = {"tests": str(len(trials)), "failures": str(len(trials) - _passed(trials)), "errors": "0"}
    counts["time"] = f"{sum(trial.seconds for trial in trials):.3f}"
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts, name="regnexe eval")
    is_repeated = any(trial.number > 1 for trial in trials)
    for trial in trials:
        file, _, line = _line(trial.case.place).rpartition(":")
        name = _line(trial.case.name) + (f" [{trial.number}]" if is_repeated else "")
        test = SubElement(
            suite, "testcase", name=name, classname=file, file=file, line=line, time=f"{trial.seconds:.3f}"
        )
        if trial.failures:
            SubElement(test, "failure", message=_line(f"expected {trial.failures[0].expected}")).text = explanation(
                trial
            )
    indent(root)
    document: bytes = tostring(root, "utf-8", xml_declaration=True)
    return document


def _passed(trials: Sequence[Trial]) -> int:
    return sum(not trial.failures for trial in trials)


def _usage(trials: Sequence[Trial]) -> Usage:
    """A run that made no request has no price to miss."""
    usages = [trial.result.usage for trial in trials]
    return reduce(add, [usage for usage in usages if usage.total_tokens] or usages)


def _spent(usage: Usage) -> str:
    cost = "cost unknown" if usage.cost is None else f"cost ${usage.cost:.4f}"
    return f"{usage.total_tokens:,} tokens ({usage.input_tokens:,} in, {usage.output_tokens:,} out), {cost}"


def _line(text: str) -> str:
    """Spell out what a terminal would obey or XML would refuse, so that a model's text cannot pass for ours."""
    short = text if len(text) <= _MAX_LINE else f"{text[:_MAX_LINE]}..."
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in short)
