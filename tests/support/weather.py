"""One plugin with every kind of capability."""

from regnexe_core import ToolContext, agent_skill, agent_subagent, agent_tool, plugin


@plugin(id="weather", name="Weather Plugin", description="Weather and trip costs", version="1.0", tags=["travel"])
class WeatherPlugin:
    def __init__(self):
        self.bookings = []
        self.estimates = []

    @agent_tool("Get today's weather for a city.", read_only=True)
    def get_weather(self, city: str) -> str:
        return f"Sunny in {city}"

    @agent_tool(requires_approval=True)
    async def book(self, city: str, ctx: ToolContext) -> dict:
        """Book a hotel in a city."""
        self.bookings.append(city)
        return {"city": city, "guest": ctx.user_id}

    @agent_skill(
        id="travel_advisor",
        description="Advise on outdoor activities.",
        system_prompt="You advise travellers.",
        allowed_tools=["weather.get_weather"],
    )
    class TravelAdvisor: ...

    # It names no model, so that no test can reach a vendor through it.
    @agent_subagent(
        id="expense_estimator", description="Estimate business expenses.", system_prompt="You estimate expenses."
    )
    class ExpenseEstimator:
        @agent_tool("Estimate the cost of a business trip.")
        def estimate_trip_cost(self, days: int, city: str, ctx: ToolContext) -> str:
            ctx.plugin.estimates.append(city)
            return f"{days * 100} euros in {city}"
