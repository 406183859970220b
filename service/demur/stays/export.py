"""The reader of a hospital's export: many stays in one table, long or wide."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import chain

from demur.errors import InputError
from demur.stays.columns import Column, layout_of
from demur.stays.lexicon import Lexicon
from demur.stays.notices import Remarks, notices_of
from demur.stays.numbers import AMBIGUOUS, MISSING, read_numbers
from demur.stays.site import Role
from demur.stays.stay import MAX_ID_LENGTH, MAX_OBSERVATIONS, Failure, Observation, Stay
from demur.stays.table import Table, key_of
from demur.stays.times import (
    ClockChangeError,
    DateOrder,
    age_at,
    date_orders,
    elapsed_hours,
    hours_between,
    read_date,
    read_moment,
)

_DATED: tuple[Role, ...] = ("date", "time", "admitted_at", "as_of", "birth_date")
_AN_HOUR = {
    spelling: count
    for spellings, count in (
        ("s sec seconds", 3600),
        ("min mins minutes", 60),
        ("h hr hrs hour hours", 1),
        ("d days", 1 / 24),
    )
    for spelling in spellings.split()
}
_LONGEST_STAY = 24 * 366  # hours. A larger number is a spreadsheet's date, or a Unix time
_MOST_ROWS_WITHOUT_ID = 20  # that are reported


class Export:
    """One table of observations or of patients, with its rows grouped by stay."""

    def __init__(self, table: Table, lexicon: Lexicon, source: str) -> None:
        self.table, self.lexicon, self.source = table, lexicon, source
        self.layout = layout = layout_of(table.headings, lexicon)
        self.rows: dict[str, array[int]] = defaultdict(lambda: array("q"))
        for row, stay_id in enumerate(self._cells("stay")):
            self.rows[stay_id].append(row)

        site, dated = lexicon.site, set(chain.from_iterable(map(self._cells, _DATED)))
        self.orders = frozenset([site.date_order]) if site.date_order else date_orders(dated)
        numeric = [self._cells("time"), self._cells("value"), self._cells("hours")]
        numeric += [table.columns[column.key] for column in layout.facts + layout.series]
        self._numbers = read_numbers(chain.from_iterable(numeric), site.decimal_mark)

    def stays(self, patients: Sequence["Export"]) -> Iterator[Stay | Failure]:
        """Yield the stays in the order of their first rows. A bad row fails its own stay alone."""
        agreed = self.orders.intersection(*(one.orders for one in patients))
        for stay_id, rows in self.rows.items():
            if not stay_id:
                yield from self._without_id(rows)
                continue
            try:
                yield _Reading(self, patients, stay_id, agreed).stay()
            except InputError as error:
                yield Failure(stay_id[:MAX_ID_LENGTH], str(error))

    def value(self, column: Column, row: int) -> float | str | None:
        cell = self.table.columns[column.key][row]
        if (value := self._numbers[cell]) is None:
            with self.blaming(column, row):
                raise InputError(f"is ambiguous: {AMBIGUOUS}")
        return None if isinstance(value, str) and cell.casefold() in MISSING else value

    def observation(self, hour: float, column: Column, row: int) -> Observation:
        unit = self.table.columns[column.unit_column][row] if column.unit_column else None
        return Observation(hour, column.name, self.value(column, row), unit or column.unit)

    def cell(self, role: Role, row: int) -> str:
        column = self.layout.roles.get(role)
        cell = self.table.columns[column.key][row] if column else ""
        return "" if role != "variable" and cell.casefold() in MISSING else cell

    @contextmanager
    def blaming(self, column: Column, row: int) -> Iterator[None]:
        """Put a cell's place before the message of an error."""
        try:
            yield
        except InputError as error:
            place = f"{self.source}: line {self.table.lines[row]}"
            raise InputError(f"{place}: `{self.table.headings[column.key]}` {error}") from None

    def _cells(self, role: Role) -> list[str]:
        column = self.layout.roles.get(role)
        return self.table.columns[column.key] if column else []

    def _without_id(self, rows: Sequence[int]) -> Iterator[Failure]:
        for row in rows[:_MOST_ROWS_WITHOUT_ID]:
            yield Failure(None, f"{self.source}: line {self.table.lines[row]} names no stay")
        if more := len(rows[_MOST_ROWS_WITHOUT_ID:]):
            yield Failure(None, f"{self.source}: {more:,} more lines name no stay")


class _Reading:
    """The reading of one stay, from its rows in an export and in the tables of patients."""

    def __init__(
        self, export: Export, patients: Sequence[Export], stay_id: str, orders: frozenset[DateOrder]
    ) -> None:
        self.export, self.id, self.orders = export, stay_id, orders
        self.sources = [one for one in (*patients, export) if stay_id in one.rows]
        self.remarks: Remarks = Counter()
        if patients and len(self.sources) == 1:
            self.remarks["no_patient_row", None] = 1
        self.admitted: datetime | None = None

    def stay(self) -> Stay:
        export = self.export
        if len(self.id) > MAX_ID_LENGTH:
            line = export.table.lines[export.rows[self.id][0]]
            raise InputError(f"{export.source}: line {line}: the id is over {MAX_ID_LENGTH} long")
        for one in self.sources:
            for row in one.rows[self.id] if one.table.faults else ():
                if row in one.table.faults:
                    raise InputError(f"{one.source}: {one.table.faults[row]}")
            self.remarks.update(("unused_column", heading) for heading in one.layout.unused)
        if found := self._fact("admitted_at"):
            one, row = found
            with one.blaming(one.layout.roles["admitted_at"], row):
                self.admitted = self._moment(one, one.cell("admitted_at", row))
            if self.admitted.tzinfo is None:
                self.remarks["timezone_assumed", None] = 1

        labels: dict[str, str] = {}
        patient, observations = export.lexicon.described([*self._facts(), *self._charted(labels)])
        if len(observations) > MAX_OBSERVATIONS:
            message = f"a stay may have at most {MAX_OBSERVATIONS:,} observations"
            raise InputError(f"{export.source}: {message}")
        source = f"{export.source}, line {export.table.lines[export.rows[self.id][0]]}"
        hours = self._hours()
        return Stay(self.id, patient, observations, hours, source, notices_of(self.remarks), labels)

    def _fact(self, role: Role) -> tuple[Export, int] | None:
        """Find the row that gives something about the whole stay. Others may only repeat it."""
        found = None
        for one in self.sources:
            if role in one.layout.roles:
                firsts = {one.cell(role, row): row for row in reversed(one.rows[self.id])}
                rows = sorted(row for cell, row in firsts.items() if cell)
                if len(rows) > 1:
                    with one.blaming(one.layout.roles[role], rows[1]):
                        raise InputError("differs from an earlier row of the same stay")
                if rows and found is None:
                    found = one, rows[0]
        return found

    def _facts(self) -> Iterator[Observation]:
        given = set()
        for one in self.sources:
            for column in one.layout.facts:
                sent = [one.observation(0, column, row) for row in one.rows[self.id]]
                filled = [fact for fact in sent if fact.value is not None]
                if one.layout.of_patients and len(set(filled)) > 1:
                    with one.blaming(column, one.rows[self.id][-1]):
                        raise InputError("differs from an earlier row of the same stay")
                if filled and column.name not in given:
                    given.add(column.name)
                    yield filled[0]
        if "Age" not in given and (found := self._fact("birth_date")):
            one, row = found
            with one.blaming(one.layout.roles["birth_date"], row):
                born = read_date(one.cell("birth_date", row), self.orders or one.orders)
                age = age_at(born, self._admission().date())
            yield Observation(0, "Age", age)

    def _charted(self, labels: dict[str, str]) -> Iterator[Observation]:
        export, roles = self.export, self.export.layout.roles
        hours: dict[str, float | None] = {}
        values = roles.get("value")
        for row in export.rows[self.id]:
            if values is None:
                sent = [export.observation(0, column, row) for column in export.layout.series]
            elif (value := export.value(values, row)) is None:
                continue
            elif name := export.cell("variable", row):
                sent = [Observation(0, name, value, export.cell("unit", row) or values.unit)]
                if "label" in roles:
                    labels[name] = export.cell("label", row)
            else:
                with export.blaming(roles["variable"], row):
                    raise InputError("is empty")
            for _, name, value, unit in sent:
                if value is None:
                    continue
                time = export.cell("time", row)
                if "date" in roles and ":" in time[:3]:
                    time = f"{export.cell('date', row)} {time}"
                if time not in hours:
                    hours[time] = self._hour(time, row)
                if (hour := hours[time]) is None:
                    self.remarks["ambiguous_time", None] += 1
                else:
                    yield Observation(hour, name, value, unit)

    def _hour(self, time: str, row: int) -> float | None:
        """Read one row's time. None if the clocks changed then."""
        export, column = self.export, self.export.layout.roles["time"]
        plain = export.value(column, row)
        with export.blaming(column, row):
            if not time:
                raise InputError("is empty")
            if isinstance(plain, float):
                unit = key_of(column.unit or export.lexicon.site.time_unit)
                if unit not in _AN_HOUR or abs(plain / _AN_HOUR[unit]) > _LONGEST_STAY:
                    raise InputError("is a number, but not one of hours from admission")
                return plain / _AN_HOUR[unit]
            if (hour := elapsed_hours(time)) is not None:
                if self.admitted:
                    raise InputError("could be a time of day or hours from admission: add its date")
                return hour
            try:
                return hours_between(end=self._moment(export, time), start=self._admission())
            except ClockChangeError:
                return None

    def _hours(self) -> float | None:
        if found := self._fact("hours"):
            (one, row), column = found, found[0].layout.roles["hours"]
            hours = one.value(column, row)
        elif found := self._fact("as_of"):
            (one, row), column = found, found[0].layout.roles["as_of"]
            with one.blaming(column, row):
                hours = hours_between(self._admission(), self._moment(one, one.cell("as_of", row)))
        else:
            return None
        with one.blaming(column, row):
            if not isinstance(hours, float) or not 0 <= hours < float("inf"):
                raise InputError("must give a length of stay, of 0 hours or more")
        return hours

    def _moment(self, export: Export, cell: str) -> datetime:
        return read_moment(cell, self.orders or export.orders, export.lexicon.site.timezone)

    def _admission(self) -> datetime:
        if self.admitted is None:
            raise InputError(
                "needs the time of ICU admission: "
                "add a column `admitted_at`, here or in a table of patients"
            )
        return self.admitted
