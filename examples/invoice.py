"""Reads an invoice from an image, asks a question, survives a restart while it waits, and returns a chart.

    python invoice.py invoice.png    # The model reads the image and asks. Then the program ends.
    python invoice.py 3              # A new process gives the answer, and saves the chart.

REGNEXE_MODEL must name a model that reads images. The session waits in invoices.db, in the working folder.
"""

import struct
import sys
import zlib
from pathlib import Path

from regnexe_core import File, Question, RegnexeAgentBuilder, ToolError, agent_tool, plugin

CHART_WIDTH, BAR_HEIGHT = 400, 30


@plugin(id="invoices")
class Invoices:
    @agent_tool("Ask the user how many people share the invoice.", read_only=True)
    def ask_for_people(self) -> Question:
        return Question("How many people share this invoice?", answer_type=int)

    @agent_tool(read_only=True)
    def chart_shares(self, euros_by_item: dict[str, float], people: int) -> list[str | File]:
        """Work out what each person pays for each item of an invoice, and draw that as a bar chart."""
        if people < 1 or min(euros_by_item.values(), default=0) <= 0:
            raise ToolError("Give at least one person, and at least one item. Every amount must be above zero.")
        shares = {item: euros / people for item, euros in euros_by_item.items()}
        legend = ", ".join(f"{item} {share:.2f}" for item, share in shares.items())
        return [f"The bars, from the top: {legend}.", File(bar_chart(list(shares.values())), "image/png", "shares.png")]


def bar_chart(values: list[float]) -> bytes:
    """Return a PNG with one bar for each value. A real plugin would use a plotting library."""
    blue, white, rows = b"\x33\x66\xcc", b"\xff\xff\xff", []
    for value in values:
        length = round(CHART_WIDTH * value / max(values))
        rows += [blue * length + white * (CHART_WIDTH - length)] * BAR_HEIGHT + [white * CHART_WIDTH] * 10

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", CHART_WIDTH, len(rows), 8, 2, 0, 0, 0)  # 8 bits each of red, green and blue.
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def main(argument: str) -> None:
    with RegnexeAgentBuilder().with_plugin(Invoices).with_store("sqlite:///invoices.db").build() as agent:
        session = agent.create_session(session_id="invoice")
        if waiting := session.pending():
            result = session.resume(waiting[0].respond(argument))
        else:
            result = session.invoke("Ask how many people share this invoice, and chart their shares.", files=[argument])

    if result.pending:
        print(result.pending[0].question)
        return
    print(result.raise_for_status().final_text)
    for file in result.files:
        Path(file.name).write_bytes(file.data)
        print(f"Saved {file.name}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))
