"""Runs the trials, rewrites their figures in the docs, and exits with 1 if a target is missed."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.markers import fill, markdown
from benchmarks.servers import find
from benchmarks.soak import glucose, kills, load, mixed
from benchmarks.speed.workload import first_stays

PAGE = Path(__file__).parents[2] / "docs" / "reliability.md"
_STAYS = 200
_LEVEL = 1.05  # the most that memory may grow once it has settled

Row = tuple[
    str, str, str, bool | None
]  # what, the target, what was measured, and whether it is met


def _mixed(data: Path, scratch: Path) -> list[Row]:
    found = mixed.mixed(first_stays(data, _STAYS), scratch, 200_000)
    statuses = f"{_listed(found.statuses)}, and {found.abandoned:,} abandoned"
    return [
        ("Statuses", "No 500", statuses, not found.statuses[500]),
        ("Wrong status, id or probability", "None", str(found.wrong), not found.wrong),
        _memory(found.megabytes),
    ]


def _overload(data: Path, scratch: Path) -> list[Row]:
    found = load.overload(first_stays(data, _STAYS), scratch, 60)
    kept, shed = found.answered / found.peak, set(found.statuses) == {200, 503}
    statuses = f"{_listed(found.statuses)}; {found.without_retry_after} lack `Retry-After`"
    return [
        ("Peak", "", f"{found.peak:.0f} answers a second", None),
        ("Offered", "", f"{found.offered:.0f} requests a second", None),
        ("Answered", "80% of the peak", f"{found.answered:.0f} a second, {kept:.0%}", kept >= 0.8),
        ("Statuses", "200 or 503", statuses, shed and not found.without_retry_after),
        _memory(found.megabytes),
    ]


def _huge(data: Path, scratch: Path) -> list[Row]:
    alone, usual, worst, health = (
        1000 * one for one in load.beside_huge(first_stays(data, 1), scratch, 40)
    )
    return [
        ("A small request alone", "", f"median {alone:.0f} ms", None),
        (
            "Beside huge ones",
            "Under 1 s",
            f"median {usual:.0f} ms, worst {worst:.0f} ms",
            worst < 1000,
        ),
        ("`/health/ready` beside them", "Under 1 s", f"worst {health:.0f} ms", health < 1000),
    ]


def _record(data: Path, scratch: Path) -> list[Row]:
    rates = load.record_cost(first_stays(data, _STAYS), scratch, 75)
    plain = rates.pop("None")
    costs = {name: 1 - rate / plain for name, rate in rates.items()}
    return [("No record", "", f"{plain:.0f} answers a second", None)] + [
        (name, "Costs under 25%", f"{rates[name]:.0f} a second: costs {cost:.0%}", cost < 0.25)
        for name, cost in costs.items()
    ]


def _kills(data: Path, scratch: Path) -> list[Row]:
    found = kills.kill_under_load(first_stays(data, _STAYS), scratch, rounds=20, workers=2)
    counted = f"{found.stays_counted} of {_STAYS}"
    return [
        ("Kills", "", ", ".join(f"{name} {count}" for name, count in found.kills.items()), None),
        ("Statuses", "No 500", _listed(found.statuses), not found.statuses[500]),
        ("Answers missing from the record", "None", str(found.missing), not found.missing),
        ("Recorded, but never received", "", str(found.unanswered), None),
        ("Stays in `/performance`", "Each once", counted, found.stays_counted == _STAYS),
    ]


def _glucose(data: Path, scratch: Path) -> list[Row]:
    before, after = glucose.switch_glucose(first_stays(data, 4000), scratch, 180)
    fired = "; ".join(f"{name}, after {minutes:.0f} minutes" for name, minutes in after.items())
    right = "DemurValuesDropped Glucose"
    return [
        ("Alerts before the switch", "None", ", ".join(before) or "None", not before),
        ("Alerts after it", right, fired or "None", right in after),
    ]


def _memory(megabytes: list[float]) -> Row:
    settled, *_, last = later = megabytes[1:]
    measured = (
        f"{settled:.0f} MB after a fifth, {last:.0f} MB at the end, {max(later):.0f} MB at most"
    )
    return "Memory", "Grows under 5%", measured, max(later) < _LEVEL * settled


def _listed(statuses: Counter[int]) -> str:
    return ", ".join(f"{count:,} × {status}" for status, count in sorted(statuses.items()))


_TRIALS: dict[str, Callable[[Path, Path], list[Row]]] = {
    trial.__name__.lstrip("_"): trial
    for trial in (_overload, _huge, _record, _glucose, _kills, _mixed)
}


def main(data: Path, trials: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """DATA holds set B. TRIALS are any of overload, huge, record, glucose, kills and mixed."""
    if lacking := [name for name in ("nginx", "postgres", "prometheus") if not find(name)]:
        raise SystemExit(f"This needs {', '.join(lacking)}, as from apt-get.")
    missed = False
    for name in trials or _TRIALS:
        with TemporaryDirectory() as scratch:
            rows = _TRIALS[name](data, Path(scratch))
        missed |= any(met is False for *_, met in rows)
        shown = [
            (what, target, figure + " (**missed**)" * (met is False))
            for what, target, figure, met in rows
        ]
        print(name, table := markdown(("", "Target", "Measured"), shown), sep="\n", flush=True)
        fill(PAGE, {name: table})
    raise typer.Exit(missed)


if __name__ == "__main__":
    typer.run(main)
