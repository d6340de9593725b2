from regnexe_core import tool


@tool(read_only=True)
def slug(title: str) -> str:
    """Turn a title into a name for a file or a URL."""
    return "-".join("".join(letter if letter.isalnum() else " " for letter in title.lower()).split())
