"""Messages and progress, which go to standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn
from rich.text import Text

_COLOURS = {"Error": "red", "Warning": "yellow"}


def printable(text: str) -> Text:
    """Show a user's text as it is, with no markup or control character for a terminal to obey."""
    return Text("".join(char if char.isprintable() else repr(char)[1:-1] for char in text))


def say(heading: str, message: str) -> None:
    line = Text.assemble((f"{heading}: ", _COLOURS.get(heading, "green")), printable(message))
    Console(stderr=True).print(line, soft_wrap=True)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int | None], None]]:
    """Give a function that takes a stage, what is done, and out of what. Each stage gets a bar."""
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bars:
        tasks: dict[str, TaskID] = {}

        def report(stage: str, done: int, total: int | None) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total)
            bars.update(tasks[stage], completed=done, total=total)

        yield report
