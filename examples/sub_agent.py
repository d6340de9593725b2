"""A sub-agent owns: its tools are private, so the outer agent can neither see nor run them."""

from regnexe_core import ConsoleEventListener, RegnexeAgentBuilder, agent_subagent, agent_tool, plugin


@plugin(id="loans", description="What borrowing costs")
class Loans:
    # With model="vendor:name" it would also have a model of its own.
    @agent_subagent(id="adviser", description="Work out what a loan costs.", system_prompt="You advise on loans.")
    class Adviser:
        @agent_tool("Compute the monthly payment of a fixed-rate loan.", read_only=True)
        def monthly_payment(self, amount: float, yearly_percent: float, months: int) -> float:
            rate = yearly_percent / 1200
            return round(amount * rate / (1 - (1 + rate) ** -months) if rate else amount / months, 2)


if __name__ == "__main__":
    with RegnexeAgentBuilder().with_plugin(Loans()).with_event_listener(ConsoleEventListener()).build() as agent:
        print("Public:", *(capability.capability_id for capability in agent.marketplace.capabilities()))
        result = agent.invoke("What do I pay each month for 10000 at 6% over 36 months?")
        result.raise_for_status()
        print(result.final_text)
