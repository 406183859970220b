"""The ways in which `demur predict` writes its results to standard output."""

import codecs
import csv
import sys
from collections.abc import Iterable
from typing import TypeAlias

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from demur.cli.console import printable
from demur.risk.prediction import Prediction
from demur.stays.files import Failure

Result: TypeAlias = Prediction | Failure

_COLUMNS = (
    *("id", "mortality_probability", "aleatoric_variance", "epistemic_variance"),
    *("interval_low", "interval_high", "defer", "defer_reasons", "defer_messages", "risk"),
    *("risk_threshold", "hours", "provisional", "notices", "model_version", "error"),
)
_STYLES = {"low": "green", "high": "red", "deferred": "yellow", "error": "bold red"}


def write_jsonl(results: Iterable[Result]) -> None:
    for result in results:
        sys.stdout.buffer.write(to_json(result) + b"\n")


def write_csv(results: Iterable[Result]) -> None:
    output = codecs.getwriter("utf-8")(sys.stdout.buffer)
    writer = csv.DictWriter(output, _COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for result in results:
        writer.writerow({name: _cell(value) for name, value in _flat(result).items()})


def write_table(results: Iterable[Result]) -> None:
    figures = (
        Column(name, justify="right", no_wrap=True) for name in ("Hours", "Death", "90% of draws")
    )
    table = Table(
        Column("Stay", overflow="fold", max_width=24),
        *figures,
        Column("Risk", no_wrap=True),
        Column("Notes", overflow="fold"),
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    for result in results:
        stay = printable(result.id or "")
        if isinstance(result, Failure):
            table.add_row(
                stay, "", "", "", Text("error", _STYLES["error"]), printable(result.error)
            )
            continue
        low, high = result.interval
        shown = f"{result.mortality_probability:.1%}", f"{low:.1%} to {high:.1%}"
        notes = [reason.message for reason in result.defer_reasons]
        notes += ["Provisional."] * result.provisional
        notes += [f"Notices: {_notices(result)}."] * bool(result.notices)
        risk = result.risk or "deferred"
        table.add_row(
            stay,
            f"{result.hours:.3g}",
            *(shown if result.fit_to_show else ("withheld", "")),
            Text(risk, _STYLES[risk]),
            printable(" ".join(notes)),
        )
    Console().print(table)


WRITERS = {"table": write_table, "jsonl": write_jsonl, "csv": write_csv}


def _flat(result: Result) -> dict[str, object]:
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
    return ", ".join(
        f"{notice.code} ({notice.name})" if notice.name else notice.code
        for notice in prediction.notices
    )


def _cell(value: object) -> object:
    """Keep text from being run as a formula by a spreadsheet."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = printable(value).plain
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
