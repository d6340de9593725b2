"""A session remembers its earlier turns, and a tool learns whose session it is from its context, not from the model."""

from regnexe_core import RegnexeAgentBuilder, ToolContext, agent_tool, plugin


@plugin(id="shopping", description="A shopping list for each user")
class Shopping:
    def __init__(self) -> None:
        self.lists: dict[str, list[str]] = {}

    @agent_tool("Add an item to the user's shopping list, and return the list.")
    def add(self, item: str, ctx: ToolContext) -> list[str]:
        items = self.lists.setdefault(ctx.user_id, [])
        items.append(item)
        return items


if __name__ == "__main__":
    shopping = Shopping()
    with RegnexeAgentBuilder().with_plugin(shopping).build() as agent:
        session = agent.create_session(user_id="ann")
        for goal in ("I have run out of coffee.", "Put it on my list."):
            result = session.invoke(goal)
            result.raise_for_status()
            print(result.final_text)
    print(shopping.lists)
