"""Stays written as a hospital would export them: in SI units, as tables or as FHIR."""

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from demur import Observation, Stay
from demur.stays.variable_tables import challenge_variables

ZONE = ZoneInfo("Europe/Berlin")
ADMITTED = datetime(2030, 3, 30, 9, 15, tzinfo=ZONE)  # the clocks go forward that night
VENTILATED = "urn:example:ward|vent"
SITE = f"""
[variables]
"{VENTILATED}" = "MechVent"

[wards]
"Location/coronary" = "coronary"
"Location/cardiac_surgery" = "cardiac_surgery"
"Location/medical" = "medical"
"Location/surgical" = "surgical"
"""
# Each SI unit, with how many of it make one of the model's. Kept apart from the product's table.
SI = {
    "Albumin": ("g/L", 10),
    "Bilirubin": ("umol/L", 17.1037),
    "BUN": ("mmol/L", 0.356964),
    "Cholesterol": ("mmol/L", 0.02585984),
    "Creatinine": ("umol/L", 88.4017),
    "FiO2": ("%", 100),
    "Glucose": ("mmol/L", 0.05550622),
    "HCT": ("L/L", 0.01),
    "Mg": ("mmol/L", 0.411438),
    "PaCO2": ("kPa", 0.1333223),
    "PaO2": ("kPa", 0.1333223),
    "Platelets": ("10*9/L", 1),
    "TroponinI": ("ng/L", 1000),
    "TroponinT": ("ng/L", 1000),
    "WBC": ("10*9/L", 1),
}
_VARIABLES = {variable.name: variable for variable in challenge_variables()}


def in_si(one: Observation) -> Observation:
    unit, factor = SI.get(one.name, (_VARIABLES[one.name].unit, 1))
    return one._replace(value=round(one.value * factor, 8), unit=unit)


def time_of(hour: float, admitted: datetime = ADMITTED) -> str:
    moment = admitted.astimezone(UTC) + timedelta(seconds=round(3600 * hour))
    return moment.astimezone(ZONE).isoformat()


def long_rows(stays: Iterable[Stay]) -> list[list[Any]]:
    rows = [
        [stay.id, time_of(hour), name, value, unit]
        for stay in stays
        for hour, name, value, unit in map(in_si, stay.observations)
    ]
    return [["stay", "time", "variable", "value", "unit"], *rows]


def patient_rows(stays: Iterable[Stay]) -> list[list[Any]]:
    rows = [[one.id, time_of(0), one.hours, *vars(one.patient).values()] for one in stays]
    return [["stay", "admitted_at", "hours", "age", "sex", "icu_type", "height", "weight"], *rows]


def as_csv(rows: Iterable[Sequence[Any]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


def resource_of(one: Observation, admitted: datetime = ADMITTED) -> dict[str, Any]:
    hour, name, value, unit = in_si(one)
    codes = _VARIABLES[name].loinc
    system, code = ("http://loinc.org", codes[0]) if codes else VENTILATED.split("|")
    return {
        "resourceType": "Observation",
        "status": "final",
        "subject": {"reference": "Patient/p1"},
        "code": {"coding": [{"system": system, "code": code}]},
        "effectiveDateTime": time_of(hour, admitted),
        "valueQuantity": {"value": value, "system": "http://unitsofmeasure.org", "code": unit},
    }


def bundle_of(stay: Stay, admitted: datetime = ADMITTED) -> dict[str, Any]:
    """The Patient, the Encounter, and then the Observations. It needs `SITE`."""
    patient = stay.patient
    person = {"resourceType": "Patient", "id": "p1", "gender": patient.sex or "unknown"}
    person |= {"birthDate": str(admitted.year - int(patient.age))} if patient.age else {}
    place = {"reference": f"Location/{patient.icu_type or 'medical'}"}
    encounter = {
        "resourceType": "Encounter",
        "id": stay.id,
        "status": "in-progress",
        "subject": {"reference": "Patient/p1"},
        "period": {"start": time_of(-30, admitted)},
        "location": [{"location": place, "period": {"start": time_of(0, admitted)}}],
    }
    sizes = Observation(0, "Height", patient.height), Observation(0, "Weight", patient.weight)
    charted = [one for one in (*sizes, *stay.observations) if one.value is not None]
    return bundled(person, encounter, *(resource_of(one, admitted) for one in charted))


def bundled(*resources: object) -> dict[str, Any]:
    entries = [{"resource": resource} for resource in resources]
    return {"resourceType": "Bundle", "type": "collection", "entry": entries}


def parameters_of(bundle: object, **times: str) -> dict[str, Any]:
    given = [{"name": name, "valueDateTime": time} for name, time in times.items()]
    return {
        "resourceType": "Parameters",
        "parameter": [{"name": "bundle", "resource": bundle}, *given],
    }
