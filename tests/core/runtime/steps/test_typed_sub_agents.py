"""A sub-agent's answer must fit its `output_type`."""

import json

import pytest
from pydantic import BaseModel, field_validator

from regnexe_core import agent_subagent, plugin
from regnexe_core.testing import call
from tests.support.agents import playing, with_plugins


class Report(BaseModel):
    total: int

    @field_validator("total")
    @classmethod
    def not_negative(cls, total):
        assert total >= 0, "a total is never negative"
        return total


@plugin("books")
class Books:
    @agent_subagent(id="auditor", description="Audit.", system_prompt="Audit.", output_type=Report)
    class Auditor: ...


def as_a_dict(output_type):
    config = {"description": "Audit.", "system_prompt": "Audit.", "output_type": output_type}
    return with_plugins().with_subagent("books.auditor", config)


@pytest.mark.parametrize("builder", [with_plugins(Books), as_a_dict(Report), as_a_dict(Report.model_json_schema())])
def test_an_answer_that_does_not_fit_is_asked_for_again_and_the_caller_gets_plain_json(builder):
    script = [call("books.auditor", task="Add."), "It is five.", '```json\n{"total": 5}\n```', "Five."]
    agent, model = playing(builder, script)
    assert agent.invoke("Go.").final_text == "Five."
    assert [each.output_schema is not None for each in model.requests] == [False, True, True, False]
    assert "not valid" in model.requests[2].messages[-1].text
    assert json.loads(model.requests[3].messages[-1].text) == {"total": 5}


def test_a_sub_agent_that_never_fits_its_types_own_checks_fails_its_call():
    agent, model = playing(with_plugins(Books), [call("books.auditor", task="Add."), *['{"total": -1}'] * 3, "No."])
    agent.invoke("Go.")
    [result] = model.requests[-1].messages[-1].parts
    assert (result.is_error, "never negative" in result.text) == (True, True)
