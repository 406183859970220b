"""The ways in which commands write their results to standard output."""

import codecs
import csv
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from textwrap import wrap
from typing import TypeAlias

from pydantic_core import to_json
from rich.console import Console
from rich.text import Text

from demur.cli.console import printable
from demur.risk.prediction import Prediction
from demur.stays.stay import Failure

Result: TypeAlias = Prediction | Failure

COLUMNS = (
    *("id", "mortality_probability", "aleatoric_variance", "epistemic_variance"),
    *("interval_low", "interval_high", "defer", "defer_reasons", "defer_messages", "risk"),
    *("risk_threshold", "hours", "provisional", "notices", "model_version", "error"),
)
_FORMULA = re.compile(r'(^|;)([\s"]*[-=+@])')
_STYLES = {"low": "green", "high": "red", "deferred": "yellow", "error": "bold red"}


def write_jsonl(results: Iterable[object]) -> None:
    for result in results:
        sys.stdout.buffer.write(to_json(result) + b"\n")


def write_csv(results: Iterable[Result]) -> None:
    write_rows(COLUMNS, map(flat, results))


def write_rows(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write CSV that is safe to open in a spreadsheet."""
    output = codecs.getwriter("utf-8")(sys.stdout.buffer)
    writer = csv.DictWriter(output, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({name: _cell(value) for name, value in row.items()})


def write_table(results: Iterable[Result]) -> None:
    """Give each stay a row, and put what there is to say about it underneath."""
    console = Console()

    def row(risk: Text, death: str, interval: str, hours: str, stay: str) -> None:
        risk.align("left", 9)
        figures = f"{death:>9}{interval:>17}{hours:>7}  "
        console.print(Text.assemble(risk, figures, printable(stay)), soft_wrap=True)

    row(Text("Risk"), "Death", "90% of draws", "Hours", "Stay")
    for result in results:
        if isinstance(result, Failure):
            row(Text("error", _STYLES["error"]), "", "", "", result.id or "")
            notes = [result.error]
        else:
            risk, (low, high) = result.risk or "deferred", result.interval
            death, interval = f"{result.mortality_probability:.1%}", f"{low:.1%} to {high:.1%}"
            if not result.fit_to_show:
                death, interval = "withheld", ""
            stay = (result.id or "(no id)") + " (provisional)" * result.provisional
            row(Text(risk, _STYLES[risk]), death, interval, f"{result.hours:.3g}", stay)
            notes = [reason.message for reason in result.defer_reasons]
            notes += [f"Notices: {_notices(result)}"] * bool(result.notices)
        for note in notes:
            for line in wrap(printable(note).plain, console.width - 4, break_long_words=False):
                console.print(Text(f"    {line}", "dim"), soft_wrap=True)


WRITERS: Mapping[str, Callable[[Iterable[Result]], None]] = {
    "table": write_table,
    "jsonl": write_jsonl,
    "csv": write_csv,
}


def flat(result: Result) -> dict[str, object]:
    if isinstance(result, Failure):
        return {"id": result.id, "error": result.error}
    return dict(result) | {
        "interval_low": result.interval[0],
        "interval_high": result.interval[1],
        "defer_reasons": " ".join(reason.code for reason in result.defer_reasons),
        "defer_messages": " ".join(reason.message for reason in result.defer_reasons),
        "notices": _notices(result),
        "model_version": result.model.version,
    }


def _notices(prediction: Prediction) -> str:
    """List each code once, with its variables. After a cut, those would be nearly all."""
    names: dict[str, list[str]] = {}
    for notice in prediction.notices:
        named = [notice.name] if notice.name and notice.code != "outside_window" else []
        names.setdefault(notice.code, []).extend(named)
    return "; ".join(f"{code} ({', '.join(of)})" if of else code for code, of in names.items())


def _cell(value: object) -> object:
    """Keep text from being run as a formula by a spreadsheet."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = printable(value).plain
    # Where the separator is a semicolon, a spreadsheet begins a new cell after each.
    return _FORMULA.sub(r"\1'\2", text)
