"""Puts a response's output together from its events, for servers that do not repeat it at the end."""

from dataclasses import dataclass, field

from regnexe_core.models.messages import Json

PLACE_OF_DELTA = {
    "response.output_text.delta": ("message", "content", "output_text"),
    "response.refusal.delta": ("message", "content", "refusal"),
    "response.reasoning_summary_text.delta": ("reasoning", "summary", "summary_text"),
    "response.reasoning_text.delta": ("reasoning", "content", "reasoning_text"),
    "response.reasoning.delta": ("reasoning", "content", "reasoning_text"),
    "response.function_call_arguments.delta": ("function_call", "arguments", ""),
}
"""For each event: the type of its item, the item's field, and the type of the part in that field."""


@dataclass
class _Draft:
    item: Json
    index: int | None
    is_done: bool = False
    deltas: dict[str, list[str]] = field(default_factory=dict)

    def to_item(self) -> Json:
        item = dict(self.item)
        for event_type, pieces in self.deltas.items():
            _, name, part_type = PLACE_OF_DELTA[event_type]
            if not (self.is_done and self.item.get(name)):
                text = "".join(pieces)
                item[name] = [{"type": part_type, "text": text}] if part_type else text
        return item


class Drafts:
    """The items of one response, as far as its events have described them."""

    def __init__(self) -> None:
        self._drafts: list[_Draft] = []

    def start(self, event: Json) -> None:
        """Begin a new item."""
        self._drafts.append(_Draft(event.get("item") or {}, event.get("output_index")))

    def add_delta(self, event_type: str, event: Json) -> None:
        """Add a piece of text or of arguments to its item."""
        draft = self._find(PLACE_OF_DELTA[event_type][0], event.get("item_id"), event.get("output_index"))
        draft.deltas.setdefault(event_type, []).append(event.get("delta") or "")

    def end_arguments(self, event: Json) -> None:
        """Replace the pieces of a call's arguments with the whole."""
        if arguments := event.get("arguments"):
            draft = self._find("function_call", event.get("item_id"), event.get("output_index"))
            draft.deltas["response.function_call_arguments.delta"] = [arguments]

    def end(self, event: Json) -> None:
        """Mark an item as done, in the form that the event gives it."""
        if item := event.get("item"):
            draft = self._find(item.get("type"), item.get("call_id") or item.get("id"), event.get("output_index"))
            if draft.is_done and any(draft.item.get(key) != item.get(key) for key in ("id", "call_id")):
                self.start(event)
                draft = self._drafts[-1]
            draft.item, draft.is_done = item, True

    def are_done(self) -> bool:
        """Return whether there are items and all of them are done."""
        return bool(self._drafts) and all(draft.is_done for draft in self._drafts)

    def items(self) -> list[Json]:
        """Return the items as a whole response would list them."""
        return [draft.to_item() for draft in self._drafts]

    def _find(self, item_type: str, item_id: str | None, index: int | None) -> _Draft:
        """Find an item by id, by index or as the last open one. llama.cpp may omit both, and proxies change ids."""
        fallback = None
        for draft in reversed(self._drafts):
            if draft.item.get("type") != item_type:
                continue
            if item_id and item_id in (draft.item.get("id"), draft.item.get("call_id")):
                return draft
            if not fallback and (not draft.is_done if None in (index, draft.index) else index == draft.index):
                fallback = draft
        if not fallback:
            fallback = _Draft({"type": item_type, "id": item_id}, index)
            self._drafts.append(fallback)
        return fallback
