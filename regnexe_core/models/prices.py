"""What a model's reply costs."""

from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from typing import Any

from regnexe_core.models.messages import Reply, Usage
from regnexe_core.models.model import Model, Price

_SAMPLE = Usage(1_000, 1_000)


@dataclass(frozen=True)
class ListedPrice:
    """A model's price in the package genai-prices, which is imported when the first cost is asked for."""

    provider: str
    """The vendor's id in that package."""
    model: str

    def __call__(self, usage: Usage, cache_write_tokens: int = 0) -> float | None:
        """Return the cost in US dollars, or None if the package is not installed or lacks the model."""
        if (prices := _price_package()) is None:
            return None
        try:
            tokens = prices.Usage(
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cache_read_tokens=min(usage.cached_tokens, usage.input_tokens),
                cache_write_tokens=cache_write_tokens,
            )
            cost = float(prices.calc_price(tokens, self.model, provider_id=self.provider).total_price)
        except (LookupError, ValueError):
            return None
        # The package also lists models for which it has no price by the token, and gives zero for them.
        return cost if cost or self.model.endswith(":free") else None


def has_price(model: Model) -> bool:
    """Return whether the cost of this model's replies can be worked out."""
    return cost_of(model.price, _SAMPLE) is not None


def priced(model: Model, reply: Reply) -> Reply:
    """Return the reply with `usage.cost` filled in, if it had none and the model has a price."""
    if reply.usage.cost is not None or (cost := cost_of(model.price, reply.usage)) is None:
        return reply
    return replace(reply, usage=replace(reply.usage, cost=cost))


def cost_of(price: Price | None, usage: Usage) -> float | None:
    """Return the cost of one request in US dollars, or None if it is not known."""
    if price is None:
        return None
    if not usage.total_tokens:
        # The server reported no usage, so the cost is known only for a model that is free.
        return 0.0 if cost_of(price, _SAMPLE) == 0 else None
    if callable(price):
        return price(usage)
    cached = min(usage.cached_tokens, usage.input_tokens)
    cached_price = price[2] if len(price) > 2 else price[0]
    return ((usage.input_tokens - cached) * price[0] + usage.output_tokens * price[1] + cached * cached_price) / 1e6


@cache
def _price_package() -> Any:
    try:
        return import_module("genai_prices")
    except ImportError:
        return None
