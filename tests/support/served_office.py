"""A plugin with one capability of each kind that the server must carry, for servers in the test's own process."""

import threading

from regnexe_core import File, Question, agent_subagent, agent_tool, plugin

CHART = File(b"<script>alert(1)</script>", "text/html", 'Umsätze "Q1"; a.html')


@plugin(id="office", description="A shop's office.")
class Office:
    def __init__(self):
        self.refunds, self.open = [], threading.Event()

    @agent_tool("Refund an order.", requires_approval=True)
    def refund(self, order: int) -> str:
        self.refunds.append(order)
        return "refunded"

    @agent_tool("Wait until the office opens.", read_only=True)
    def queue(self) -> str:
        return str(self.open.wait(20))

    @agent_tool("Draw the sales.", read_only=True)
    def chart(self) -> list[str | File]:
        return ["Sales", CHART]

    @agent_tool("Count the bytes of a file.", read_only=True)
    def weigh(self, file: File) -> int:
        return len(file.data)

    @agent_tool("Ask which order is meant.")
    def choose_order(self) -> Question:
        return Question("Which order?", answer_type=int)

    @agent_subagent(id="clerk", description="Knows the stock.", allowed_tools=["refund"])
    class Clerk: ...
