"""Shows a model's text as Markdown while it arrives."""

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown
from rich.segment import Segment

from regnexe_core.agent.console_listener import printable

# HTML is parsed as plain text, because rich would drop the `<T>` in `List<T>`. So are links by reference, because
# an answer is printed block by block, and a definition may come long after its use.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable("reference")


class Prose:
    """Markdown for rich to draw, without clickable links or control characters."""

    def __init__(self, text: str) -> None:
        self._markdown = Markdown("", code_theme="ansi_dark", hyperlinks=False)
        self._markdown.parsed = _PARSER.parse(printable(text))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = console.render_lines(self._markdown, options.update(height=None), pad=False)
        for end in (0, -1):
            while lines and not "".join(segment.text for segment in lines[end]).strip():
                del lines[end]
        for line in lines:
            # The text is escaped again, because the parser has decoded entities such as `&#x202e;`.
            yield from (Segment(printable(segment.text), segment.style) for segment in line)
            yield Segment.line()


class Answer:
    """The text of one reply, split into what has been printed for good and the rest, which can still be redrawn."""

    def __init__(self) -> None:
        self.printed = ""
        self.rest = ""

    def take_finished_blocks(self) -> str:
        """Move all Markdown blocks but the last, which may still grow, from `rest` to `printed`, and return them."""
        lines = self.rest.split("\n")[:-1]  # An unfinished line may yet turn out to belong to the block above.
        tokens = _PARSER.parse(printable("\n".join(lines)))
        starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
        taken = "".join(f"{line}\n" for line in lines[: max(starts, default=0)])
        self.printed, self.rest = self.printed + taken, self.rest[len(taken) :]
        return taken
