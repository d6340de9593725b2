"""A travel desk. Its tools return sentences, and some take several arguments of one type."""

from typing import Literal

from regnexe_core import ToolError, agent_skill, agent_subagent, agent_tool, plugin

WEATHER = {"oslo": "snow, -4", "lisbon": "sunny, 23", "kyoto": "rain, 16", "lima": "fog, 18", "cairo": "sunny, 35"}
FLIGHTS = {("oslo", "lisbon"): "TP761", ("lisbon", "oslo"): "TP764", ("lima", "cairo"): "MS218"}
GATES = {"TP761": "B12", "TP764": "A7", "MS218": "D33"}
CONFERENCES = {"pydata": "Lisbon", "rustfest": "Kyoto"}
PER_EURO = {"EUR": 1, "USD": 1.25, "JPY": 160}


def look_up(table, key, kind):
    if key not in table:
        raise ToolError(f"No {kind} is known for {key!r}.")
    return table[key]


@plugin(id="travel", description="Weather, flights and money")
class Travel:
    @agent_tool("Get today's weather in a city.", read_only=True)
    def get_weather(self, city: str) -> str:
        return f"{look_up(WEATHER, city.lower(), 'weather')} degrees Celsius"

    @agent_tool("Find the next flight between two cities.", read_only=True)
    def find_flight(self, origin: str, destination: str) -> str:
        return f"The next flight is {look_up(FLIGHTS, (origin.lower(), destination.lower()), 'flight')}."

    @agent_tool(read_only=True)
    def departure_gate(self, flight_number: str) -> str:
        """Get the gate from which a flight leaves.

        Args:
            flight_number: Two letters and some digits.
        """
        return f"Gate {look_up(GATES, flight_number.upper(), 'gate')}"

    @agent_tool("Tell in which city a conference takes place.", read_only=True)
    def conference_city(self, conference: str) -> str:
        return look_up(CONFERENCES, conference.lower().removesuffix(" conference"), "city")

    @agent_tool("Convert an amount of money to another currency.", read_only=True)
    def convert_currency(
        self, amount: float, source: Literal["EUR", "USD", "JPY"], target: Literal["EUR", "USD", "JPY"]
    ) -> str:
        return f"{amount / PER_EURO[source] * PER_EURO[target]:g} {target}"

    @agent_skill(
        id="packing_advisor",
        description="Advise on what to pack for a trip.",
        system_prompt="Check the weather at the destination. Say what it is, and suggest three things to pack.",
        allowed_tools=["get_weather"],
    )
    class PackingAdvisor: ...

    @agent_subagent(
        id="expense_estimator",
        description="Estimate the expenses of a business trip.",
        system_prompt="You estimate travel expenses.",
    )
    class ExpenseEstimator:
        @agent_tool("Estimate the total cost of a stay.", read_only=True)
        def estimate_trip_cost(self, days: int, city: str) -> str:
            return f"{days * 185} euros for {days} days in {city}"
