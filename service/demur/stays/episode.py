"""The reader of the MIMIC-III benchmark's episodes: `Hours`, then a column for each variable."""

from collections.abc import Sequence

from demur.errors import InputError
from demur.stays.stay import MAX_OBSERVATIONS, WINDOW_HOURS, Observation, Stay
from demur.stays.table import Row, number, with_decimal_points
from demur.stays.variables import built_in_variables

HEADER = ("Hours", "Heart Rate")


def episode_of(rows: Sequence[Row]) -> Stay:
    """Read one episode. The format means 48 hours, and its id is the name of its file."""
    places = [(row.line, name) for row in rows for name, cell in row.cells.items() if cell]
    cells = [cell for row in rows for cell in row.cells.values() if cell]
    values = dict(zip(places, with_decimal_points(cells, [at for at, _ in places]), strict=True))
    spellings = {one.name.casefold(): one.name for one in built_in_variables("mimic3")}

    observations = []
    for (line, name), cell in values.items():
        if (hour := number(values.get((line, "hours"), ""))) is None:
            raise InputError(f"line {line}: Hours must be a number of hours from admission")
        if name != "hours":
            observations.append(Observation(hour, spellings.get(name, name), cell))
    if len(observations) > MAX_OBSERVATIONS:
        raise InputError(f"a stay may have at most {MAX_OBSERVATIONS:,} observations")
    return Stay(observations=observations, hours=WINDOW_HOURS)
