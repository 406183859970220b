"""How `demur check` shows what it found."""

import json
from collections import Counter
from statistics import median

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from demur.cli.console import printable
from demur.evaluation.survey import Survey
from demur.stays.units import unit_label
from demur.stays.variables import Variable

_COMMON = 0.5  # of training stays: the model will miss such a variable
_MOST_EXAMPLES = 6
_STUB = [
    "[columns]",
    'stay = "?"',
    'time = "?"',
    'variable = "?"  # these three only where each row holds one value',
    'value = "?"',
    'unit = "?"',
    'admitted_at = "?"  # to the ICU, where times are timestamps',
]
_CAUSES = {
    "impossible_value": "impossible",
    "unknown_unit": "unknown unit",
    "not_a_number": "not a number",
    "outside_window": "outside the hours",
    "unused_variable": "not used",
}


def show(survey: Survey, most_unmapped: int) -> None:
    console = Console(highlight=False)

    def section(title: str, lines: list[str]) -> None:
        if lines:
            console.print(Text(f"\n{title}", "bold"))
        for line in lines:
            console.print(printable(line), soft_wrap=True)

    count = len(survey.hours)
    length = f", with a median of {median(survey.hours):.3g} hours" if count else ""
    console.print(f"Stays read: {count:,}{length}. Not read: {survey.failed:,}.")
    more = survey.failed - len(survey.failures)
    section(
        "Not read", [one.error for one in survey.failures] + [f"and {more:,} more"] * bool(more)
    )
    if any("no header row" in one.error for one in survey.failures):
        section("To name the columns, put your own headings in a file for --site", _STUB)
    if not count:
        return
    sent = [one for one in survey.variables if _was_sent(survey, one)]
    if sent:
        console.print(_variables_table(survey, sent))
    section("To look into", _doubts(survey, sent))
    section(
        "Notices of the readers",
        [
            f"{code}{f' ({name})' if name else ''}: {stays:,} of {count:,} stays"
            for (code, name), stays in survey.remarks.most_common(20)
        ],
    )
    section("Unmapped codes, as lines for a site map", _unmapped(survey, most_unmapped))


def _was_sent(survey: Survey, variable: Variable) -> bool:
    tally = survey.tallies[variable.name]
    return bool(tally.levels or tally.dropped)


def _variables_table(survey: Survey, sent: list[Variable]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("Variable", overflow="fold")
    for heading in ("Stays", "Stays in\ntraining", "Median", "Median in\ntraining"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("Unit", no_wrap=True)
    table.add_column("Values", overflow="fold")
    for variable in sent:
        tally, usual = survey.tallies[variable.name], survey.usual.get(variable.name)
        has_median = not variable.categories and variable.kind != "flag"
        values = [f"{tally.used:,} used"]
        values += [
            f"{count:,} from {unit_label(unit) or unit}" for unit, count in tally.converted.items()
        ]
        values += [f"{count:,} {_CAUSES[code]}" for code, count in tally.dropped.most_common()]
        cells = (
            variable.name + " !" * bool(survey.doubt(variable)),
            f"{len(tally.levels):,} {len(tally.levels) / len(survey.hours):4.0%}",
            f"{usual.share:.0%}" if usual else "",
            f"{median(tally.levels):.4g}" if tally.levels and has_median else "",
            f"{usual.median:.4g}" if usual and has_median else "",
            unit_label(variable.unit) + "/h" * (variable.kind == "amount"),
            ", ".join(values),
        )
        table.add_row(*map(printable, cells), style="yellow" if survey.doubt(variable) else None)
    return table


def _doubts(survey: Survey, sent: list[Variable]) -> list[str]:
    lines = []
    for variable in sent:
        name, tally = variable.name, survey.tallies[variable.name]
        if doubt := survey.doubt(variable):
            lines.append(f"{name}: {doubt}")
        if tally.unknown_units:
            where = f"[units], or [conversions.{name}]"
            lines.append(f"{name}: Unknown units {_listed(tally.unknown_units)}. See {where}.")
        if tally.unknown_words:
            where = "[wards]" if name == "ICUType" else f"[values.{name}]"
            lines.append(f"{name}: Unknown values {_listed(tally.unknown_words)}. See {where}.")
    absent = [one.name for one in survey.variables if one not in sent and one.kind != "unused"]
    common = [
        name for name in absent if name in survey.usual and survey.usual[name].share > _COMMON
    ]
    if common:
        lines.append(f"Absent, though most training stays have them: {', '.join(common)}.")
    if rare := [name for name in absent if name not in common]:
        lines.append(
            f"Also absent: {', '.join(rare)}." if common else f"Absent: {', '.join(rare)}."
        )
    return lines


def _unmapped(survey: Survey, most: int) -> list[str]:
    """Give each code as a comment, so that no guess is used until someone has checked it."""
    names = sorted(survey.unmapped, key=lambda name: -survey.unmapped[name].count)
    lines = ["[variables]  # a name on the right is a guess: check it"] * bool(names)
    for name in names[:most]:
        found, target = survey.unmapped[name], '"?"'
        if guess := survey.guess(name):
            target = _quoted(guess[0].name)
            target = f"{{ name = {target}, unit = {_quoted(guess[1])} }}" if guess[1] else target
        facts = [found.label[:64], f"{found.count:,} values in {found.stays:,} stays"]
        unit = found.units.most_common(1)[0][0][:32] if found.units else ""
        facts += [f"median {median(found.sample):.4g} {unit}".strip()] if found.sample else []
        lines.append(f"# {_quoted(name[:200])} = {target}  # {', '.join(filter(None, facts))}")
    if more := len(names[most:]):
        lines.append(f"# and {more:,} more: see --unmapped")
    return lines


def _listed(counts: Counter[str]) -> str:
    shown = counts.most_common(_MOST_EXAMPLES)
    return ", ".join(f"{_quoted(text[:32])} ({count:,})" for text, count in shown)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # which TOML reads alike
