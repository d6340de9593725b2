"""The smallest agent: one function is its one tool."""

from datetime import date

from regnexe_core import RegnexeAgentBuilder, tool


@tool(read_only=True)
def weekday(day: date) -> str:
    """Tell the day of the week of a date."""
    return f"{day:%A}"


if __name__ == "__main__":
    with RegnexeAgentBuilder().with_tool(weekday).build() as agent:
        result = agent.invoke("What day of the week was 1969-07-20?")
        result.raise_for_status()
        print(result.final_text)
