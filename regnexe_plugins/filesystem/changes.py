"""Creates, edits, deletes and moves files. The caller holds a lock, so no other tool acts between check and change."""

import os
from pathlib import Path

from regnexe_core import ToolError
from regnexe_plugins.filesystem.editing import replace_once, replace_whole
from regnexe_plugins.filesystem.root import Root, refuse_database
from regnexe_plugins.filesystem.text import Document, read_document, write_atomically


def create(file: Path, content: str, encoding: str, overwrite: bool) -> None:
    """Write a whole file. One that is overwritten keeps its encoding and its line ends."""
    refuse_database(file)
    exists = os.path.lexists(file)
    if exists and not overwrite:
        raise ToolError(f"{file.name!r} already exists. Use edit_file, or pass overwrite=true to replace it.")
    old = read_document(file, encoding) if exists else Document("", encoding)
    data = old.encode(replace_whole(old.text, content))
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, data)


def edit(file: Path, old_text: str, new_text: str, encoding: str) -> int:
    """Replace the one occurrence of `old_text`, and return the number of the line where it starts."""
    old = read_document(file, encoding)
    text, line = replace_once(old.text, old_text, new_text)
    write_atomically(file, old.encode(text))
    return line


def delete(entry: Path) -> None:
    """Delete a file, a link or an empty folder."""
    if _is_folder(entry):
        entry.rmdir()
    else:
        entry.unlink()


def move(root: Root, source: Path, destination: Path, overwrite: bool) -> None:
    """Move a file, a link or a folder, unless that would lose a file or move one that is out of reach."""
    moved = source.lstat()
    if destination.is_relative_to(source):
        raise ToolError(f"{source.name!r} cannot be moved onto or into itself. Choose another destination.")
    if _is_folder(destination):
        raise ToolError(f"The folder {destination.name!r} already exists. End `destination` with the new name in it.")
    if os.path.lexists(destination) and not overwrite:
        raise ToolError(f"{destination.name!r} already exists. Choose another name, or pass overwrite=true.")
    if source.is_symlink() and os.path.realpath(source) == str(destination):
        raise ToolError(f"{source.name!r} is a link to the destination, whose content would be lost. Delete the link.")
    if _is_folder(source):
        _refuse_protected_files_under(root, source)
    destination.parent.mkdir(parents=True, exist_ok=True)
    if os.path.lexists(destination) and moved.st_nlink > 1 and os.path.samestat(moved, destination.lstat()):
        source.unlink()  # Renaming one hard link onto another does nothing, and reports success.
    else:
        os.replace(source, destination)


def _refuse_protected_files_under(root: Root, folder: Path) -> None:
    for parent, _, names in os.walk(folder):
        for name in names:
            refuse_database(Path(parent, name))
            root.refuse_secrets(Path(parent, name))


def _is_folder(entry: Path) -> bool:
    return entry.is_dir() and not entry.is_symlink()
