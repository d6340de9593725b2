"""A skill borrows: it runs on its caller's model, with its own prompt and only the public tools that it names."""

from datetime import date

from regnexe_core import ConsoleEventListener, RegnexeAgentBuilder, agent_skill, agent_tool, plugin


@plugin(id="dates", description="Date arithmetic")
class Dates:
    @agent_tool("Count the days from one date to another.", read_only=True)
    def days_between(self, start: date, end: date) -> int:
        return (end - start).days

    @agent_skill(
        id="planner",
        description="Spread work over the days before a deadline.",
        system_prompt="Count the days with your tool, never in your head. Then say how much to do each day.",
        allowed_tools=["days_between"],
    )
    class Planner: ...


if __name__ == "__main__":
    with RegnexeAgentBuilder().with_plugin(Dates()).with_event_listener(ConsoleEventListener()).build() as agent:
        result = agent.invoke("Plan my reading of 600 pages from 2030-01-01 to 2030-03-02.")
        result.raise_for_status()
        print(result.final_text)
