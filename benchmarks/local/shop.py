"""A shop's support desk. Its tools return records, and refer to each other by numbers and codes."""

from regnexe_core import ToolError, agent_skill, agent_subagent, agent_tool, plugin

CUSTOMERS = {
    "ann lee": {"customer_id": 4102, "email": "ann@lee.example"},
    "omar haddad": {"customer_id": 5877, "email": "omar@haddad.example"},
    "mia novak": {"customer_id": 6230, "email": "mia@novak.example"},
}
POINTS = {4102: 340, 5877: 1250, 6230: 85}
ORDERS = {
    1001: {"item": "kettle", "status": "shipped", "tracking_code": "ZX-481"},
    1002: {"item": "lamp", "status": "cancelled"},
    1003: {"item": "toaster", "status": "shipped", "tracking_code": "QM-907"},
    1004: {"item": "blender", "status": "packing"},
}
PARCELS = {"ZX-481": "Leipzig", "QM-907": "Antwerp"}
STOCK = {"kettle": 14, "lamp": 52, "toaster": 7, "blender": 31}


def look_up(table, key, kind):
    if key not in table:
        raise ToolError(f"There is no {kind} {key!r}.")
    return table[key]


@plugin(id="shop", description="Customers, orders and stock")
class Shop:
    @agent_tool("Find a customer's id and email address by their name.", read_only=True)
    def find_customer(self, name: str) -> dict:
        return look_up(CUSTOMERS, name.lower(), "customer")

    @agent_tool("Get the loyalty points of a customer.", read_only=True)
    def loyalty_points(self, customer_id: int) -> dict:
        return {"points": look_up(POINTS, customer_id, "customer")}

    @agent_tool("Get an order's item, status and tracking code.", read_only=True)
    def get_order(self, order_id: int) -> dict:
        return look_up(ORDERS, order_id, "order")

    @agent_tool("Tell where a parcel is now.", read_only=True)
    def track_parcel(self, tracking_code: str) -> dict:
        return {"location": look_up(PARCELS, tracking_code, "parcel")}

    @agent_tool("Count the units of a product in stock.", read_only=True)
    def check_stock(self, product: str) -> dict:
        return {"units": look_up(STOCK, product.lower().removesuffix("s"), "product")}

    @agent_skill(
        id="apology_writer",
        description="Write an apology to a customer about an order.",
        system_prompt="Look up the order, then write an apology of two sentences that names the item.",
        allowed_tools=["get_order"],
    )
    class ApologyWriter: ...

    @agent_subagent(
        id="shipping_quoter",
        description="Quote the price of shipping a package abroad.",
        system_prompt="You quote shipping prices.",
    )
    class ShippingQuoter:
        @agent_tool("Get the shipping rate for a weight and a country.", read_only=True)
        def shipping_rate(self, kilograms: float, country: str) -> dict:
            return {"euros": round(9 + 4 * kilograms)}
