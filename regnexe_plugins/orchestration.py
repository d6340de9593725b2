"""Lets a model split its work into child runs: the steps of a plan, or a temporary sub-agent."""

from typing import Annotated

from pydantic import Field, StringConstraints

from regnexe_core import ChildRun, ChildRuns, ToolContext, agent_tool, plugin

__all__ = ["Orchestration"]

INSTRUCTIONS = """\
Do small tasks yourself. Where these tools are offered:
- `create_plan` is for work of several stages. If a step fails, you get the results so far and the steps not started. \
Then plan again for what remains only, and pass on what is known as `context`.
- `create_sub_agent` is for one self-contained task whose details you need not see. Several calls in one reply run \
at the same time.
Neither a step nor a sub-agent sees this conversation, so give it every name, path and rule that it needs."""

FAILED = "FAILED:"
HOW_TO_REPORT = (
    "End with a short report of what you did and found: nothing else of your work is passed on. "
    f"If you could not do it, begin your answer with {FAILED} and say why, and what is already done."
)

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


@plugin(id="orchestration", name="Orchestration", description="Plan and delegate work.", instructions=INSTRUCTIONS)
class Orchestration:
    # These tools only describe child runs, so they are idempotent. The agent runs the children and journals them.

    @agent_tool(idempotent=True)
    def create_plan(
        self, steps: Annotated[list[Text], Field(min_length=1, max_length=100)], ctx: ToolContext, context: str = ""
    ) -> ChildRuns:
        """Carry out steps in order. Each is done by an agent that has your tools and sees the earlier steps' results.

        Args:
            steps: What to do in each step, as a full instruction.
            context: The goal, and the facts and rules that every step needs.
        """
        outline = "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1))
        ctx.progress(f"Plan:\n{outline}")
        background = f"{context}\n\nThe plan:\n{outline}".strip()
        return ChildRuns([_step(number, step, background) for number, step in enumerate(steps, 1)], in_order=True)

    @agent_tool(idempotent=True)
    def create_sub_agent(
        self,
        task: Text,
        system_prompt: str = "",
        tools: list[str] | None = None,
        name: Annotated[str, Field(pattern=r"^[\w -]{1,64}$")] = "sub-agent",
    ) -> ChildRuns:
        """Have a temporary agent do one task, and get its report.

        Args:
            task: What to do, with all that the agent needs to know.
            system_prompt: Its role and rules.
            tools: The names of those of your tools that it may use. Leave this out to give it all of them.
            name: A word or two, which the user sees.
        """
        prompt = f"{system_prompt}\n\n{HOW_TO_REPORT}".strip()
        return ChildRuns([ChildRun(task, name, prompt, tools, without=["orchestration.*"], failure_prefix=FAILED)])


def _step(number: int, task: str, background: str) -> ChildRun:
    return ChildRun(
        task,
        name=f"step {number}",
        system_prompt=f"You carry out step {number} of a plan, and no other step. {HOW_TO_REPORT}\n\n{background}",
        without=["orchestration.create_plan"],
        failure_prefix=FAILED,
    )
