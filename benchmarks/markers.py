"""Putting measured figures into a page, between its markers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

_BLOCK = re.compile(r"(<!-- figures: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = headings, ["---"] * len(headings), *rows
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def fill(page: Path, blocks: Mapping[str, str]) -> None:
    """Replace the blocks that are given, and leave the others."""

    def filled(found: re.Match[str]) -> str:
        return f"{found[1]}{blocks[found[2]]}\n{found[3]}" if found[2] in blocks else found[0]

    page.write_text(_BLOCK.sub(filled, page.read_text(encoding="utf-8")), encoding="utf-8")
