"""What a model's reply costs."""

from dataclasses import replace

from regnexe_core.models.messages import Reply, Usage
from regnexe_core.models.model import Model, Price


def has_price(model: Model) -> bool:
    """Return whether the cost of this model's replies can be worked out."""
    return model.price is not None


def priced(model: Model, reply: Reply) -> Reply:
    """Return the reply with `usage.cost` filled in, if it had none and the model has a price."""
    if reply.usage.cost is not None or (price := model.price) is None:
        return reply
    return replace(reply, usage=replace(reply.usage, cost=_cost(price, reply.usage)))


def _cost(price: Price, usage: Usage) -> float | None:
    if callable(price):
        return price(usage)
    cached_price = price[2] if len(price) > 2 else price[0]
    uncached = usage.input_tokens - usage.cached_tokens
    return (uncached * price[0] + usage.output_tokens * price[1] + usage.cached_tokens * cached_price) / 1e6
