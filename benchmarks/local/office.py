"""An office's help desk. Some of its tools have effects, optional arguments or none at all."""

from typing import Literal

from regnexe_core import ToolError, agent_skill, agent_subagent, agent_tool, plugin

MANAGERS = {"priya": "Gustav", "tom": "Helena", "gustav": "Helena"}
EXTENSIONS = {"priya": 2214, "tom": 2750, "gustav": 2391, "helena": 2008}
TICKETS = {
    "T-17": "The printer on floor 2 jams. Assigned to Tom.",
    "T-23": "The VPN drops every hour. Assigned to Priya.",
}
LEAVE = {"priya": 12, "tom": 19, "gustav": 26, "helena": 8}


def look_up(table, key, kind):
    if key not in table:
        raise ToolError(f"Unknown {kind}: {key}")
    return table[key]


@plugin(id="office", description="People, rooms and tickets")
class Office:
    @agent_tool("Name an employee's manager.", read_only=True)
    def manager_of(self, employee: str) -> str:
        return look_up(MANAGERS, employee.lower(), "employee")

    @agent_tool("Get an employee's phone extension.", read_only=True)
    def phone_extension(self, employee: str) -> int:
        return look_up(EXTENSIONS, employee.lower(), "employee")

    @agent_tool("List the meeting rooms that are free now.", read_only=True)
    def free_rooms(self) -> list[str]:
        return ["Aurora", "Basalt"]

    @agent_tool("Book a meeting room.")
    def book_room(self, room: str, minutes: int = 30) -> str:
        return f"Booked {room} for {minutes} minutes. The door code is 7741."

    @agent_tool("Open a new IT ticket.")
    def open_ticket(self, summary: str, priority: Literal["low", "normal", "high"] = "normal") -> str:
        return f"Opened ticket T-58 with {priority} priority."

    @agent_tool("Read an IT ticket.", read_only=True)
    def read_ticket(self, ticket_id: str) -> str:
        return look_up(TICKETS, ticket_id.upper(), "ticket")

    @agent_skill(
        id="status_update",
        description="Draft a status update for the team about a ticket.",
        system_prompt="Read the ticket. Draft an update of two sentences that says what is wrong and who works on it.",
        allowed_tools=["read_ticket"],
    )
    class StatusUpdate: ...

    @agent_subagent(
        id="hr_assistant",
        description="Answer questions about an employee's vacation days.",
        system_prompt="You answer questions for the personnel department.",
    )
    class HrAssistant:
        @agent_tool("Get the days of leave that an employee has left.", read_only=True)
        def leave_balance(self, employee: str) -> dict:
            return {"days_left": look_up(LEAVE, employee.lower(), "employee")}
