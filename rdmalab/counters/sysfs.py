"""Numbers in sysfs files, which may be absent, refuse to be read or hold words."""

import os
from pathlib import Path

CLASSES = Path("/sys/class")


def names_in(folder: Path) -> list[str]:
    """The folder's entries in order, and none where the driver has no such folder."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def read_text(path: Path) -> str:
    """The file's one line, or why it cannot be read: some drivers answer EINVAL or EPERM."""
    try:
        return path.read_text().strip()
    except OSError as error:
        return f"unreadable: {error.strerror}"


def read_number(path: Path) -> tuple[int | None, str]:
    """The number in the file, or None and what stood there instead, such as `N/A (no PMA)`."""
    text = read_text(path)
    try:
        return int(text), ""
    except ValueError:
        return None, text or "empty"
