"""How to reach one server, and how far the user trusts it."""

import os
import re
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError

from regnexe_core import PluginError

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_ROOT = "CLAUDE_PLUGIN_ROOT"


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)

    command: str | None = Field(None, repr=False)
    args: list[str] = Field([], repr=False)
    env: dict[str, str] = Field({}, repr=False)
    cwd: str | None = Field(None, repr=False)
    url: str | None = Field(None, repr=False)
    headers: dict[str, str] = Field({}, repr=False)
    description: str = ""
    requires_approval: bool = False
    read_only: list[str] = []
    timeout: PositiveFloat | None = None
    connect_timeout: PositiveFloat = 30

    @classmethod
    def checked(cls, values: dict[str, Any], place: str) -> Self:
        """Raises `PluginError`, which names keys and never shows values."""
        try:
            settings = cls.model_validate(values)
        except ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, each['loc']))!r}: {each['msg']}" for each in error.errors())
            raise PluginError(f"{place} has faulty settings: {faults}.") from None
        if bool(settings.command) == bool(settings.url):
            raise PluginError(f"{place} needs either `command` (stdio) or `url` (streamable HTTP). Give one.")
        kind, others = ("url", ("args", "env", "cwd")) if settings.url else ("command", ("headers",))
        if misplaced := [key for key in others if getattr(settings, key)]:
            raise PluginError(f"{place} has `{misplaced[0]}`, which does not go with `{kind}`. Remove it.")
        return settings

    def expanded(self, root: Path | None) -> Self:
        """With variables filled in from today's environment. `root` is the folder of the file that named the server."""
        variables = {**os.environ, **({_ROOT: str(root)} if root else {})}

        def fill(match: re.Match[str]) -> str:
            name, default = match.groups()
            if default is None and name not in variables:
                raise PluginError(f"the variable {name} is not set. Set it, or write ${{{name}:-default}}.")
            return variables.get(name) or default or ""

        def expand(text: str) -> str:
            return _VARIABLE.sub(fill, text)

        headers = {name: expand(value).strip() for name, value in self.headers.items()}
        return self.model_copy(
            update={
                "command": self.command and os.path.expanduser(expand(self.command)),
                "args": [expand(each) for each in self.args],
                "env": {**({_ROOT: str(root)} if root else {}), **{k: expand(v) for k, v in self.env.items()}},
                "cwd": self.cwd and str((root or Path()) / os.path.expanduser(expand(self.cwd))),
                "url": self.url and expand(self.url).strip(),
                # An optional key that is not set means no header, not an empty one.
                "headers": {name: value for name, value in headers.items() if value},
            }
        )

    def secrets(self, expanded: Self) -> set[str]:
        """All that may be a secret: we cannot tell which values are."""
        texts = [*self.args, *self.env.values(), *self.headers.values(), self.url or ""]
        found = {os.environ.get(name, "") for text in texts for name, _ in _VARIABLE.findall(text) if name != _ROOT}
        found.update(expanded.env[name] for name in self.env)
        for value in expanded.headers.values():
            found.update([value, value.partition(" ")[2]])
        if expanded.url:
            url = urlsplit(expanded.url)
            pieces = [url.username or "", url.password or "", *url.path.split("/")]
            pieces += [pair.split("=", 1)[-1] for pair in url.query.split("&")]
            found.update([expanded.url, *pieces, *map(unquote, pieces)])
        return found
