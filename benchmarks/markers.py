"""Putting measured figures into a page, between its markers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

_BLOCK = re.compile(r"(<!-- figures: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = headings, ["---"] * len(headings), *rows
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def fill(page: Path, blocks: Mapping[str, str]) -> None:
    text = page.read_text(encoding="utf-8")
    text = _BLOCK.sub(lambda found: f"{found[1]}{blocks[found[2]]}\n{found[3]}", text)
    page.write_text(text, encoding="utf-8")
