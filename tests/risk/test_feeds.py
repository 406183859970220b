"""Broken feeds, and patients whom the model is not for."""

from dataclasses import replace
from itertools import count

import pytest

import demur
from benchmarks import breaking
from demur import Observation, Patient, Stay
from tests.made_up import EXAMPLES, VARIABLES

SEPSIS = demur.read_stay(EXAMPLES / "sepsis.json")
WELL = demur.read_stay(EXAMPLES / "recovery.json")


@pytest.fixture
def found(shipped):
    """The messages about a stay's data, by code."""

    def found(stay, **options):
        reasons = shipped.predict(stay, **options).defer_reasons
        doubts = "uncertain", "high_variance"
        return {reason.code: reason.message for reason in reasons if reason.code not in doubts}

    return found


def having(stay, *observations, **patient):
    observations = [*stay.observations, *(Observation(*one) for one in observations)]
    return replace(stay, patient=replace(stay.patient, **patient), observations=observations)


def changed(stay, names, start, stop, change):
    """Apply `change` to the values of some variables between two hours."""
    observations = [
        one._replace(value=change(one.value))
        if one.name in names and start < one.hour < stop
        else one
        for one in stay.observations
    ]
    return replace(stay, observations=observations)


def silenced(stay, names, start, stop):
    return changed(stay, names, start, stop, lambda _: None)


def test_sparser_charting_is_no_fault(found):
    assert found(WELL) == found(SEPSIS) == found(breaking.sparse(WELL)) == {}
    assert found(breaking.sparse(SEPSIS)) == {}
    assert found(breaking.sparse(having(SEPSIS, (0.2, "NISysABP", 99)))) == {}  # before the line


@pytest.mark.parametrize(
    ("stay", "name", "unit", "code", "words"),
    [
        (WELL, "Temp", "[degF]", "bad_data", "°F"),
        (WELL, "HCT", "L/L", "bad_data", "as a fraction"),
        (WELL, "Creatinine", "umol/L", "bad_data", "umol/L"),
        (WELL, "Glucose", "mmol/L", "unfamiliar", "mmol/L"),
        (WELL, "NIDiasABP", "kPa", "unfamiliar", "kPa"),
        (SEPSIS, "Lactate", "mg/dL", "unfamiliar", "mg/dL"),
        (SEPSIS, "PaCO2", "kPa", "unfamiliar", "kPa"),
    ],
)
def test_a_wrong_unit_is_named(found, stay, name, unit, code, words):
    conversion = VARIABLES[VARIABLES.find(name)].other_units[unit]
    message = found(breaking.in_unit(stay, name, conversion))[code]
    assert name.lower() in message.lower()
    assert words in message


@pytest.mark.parametrize("pair", [("SysABP", "DiasABP"), ("WBC", "Platelets")])
def test_swapped_variables_are_named(found, pair):
    message = found(breaking.swapped(SEPSIS, [pair]))["unfamiliar"]
    assert all(word in message for word in (*pair, "swapped"))


@pytest.mark.parametrize(
    ("stay", "words"),
    [
        (Stay(hours=48), "Nothing usable"),
        (replace(WELL, hours=5.9), "too early"),
        (breaking.without(WELL, breaking.LABS), "No laboratory"),
        (breaking.without(WELL, breaking.MONITORS), "Neither"),
        (breaking.gap(WELL, 36), "may have stopped"),
        (breaking.gap(WELL, 15), "Nothing at all"),
        (breaking.gap(WELL, 0, hours=40), "Nothing at all"),
        (breaking.without(WELL, ["HR"]), "No heart rate"),
        (Stay(observations=[Observation(hour, "HR", 80 + hour) for hour in range(9)]), "Only 1"),
        (silenced(WELL, breaking.MONITORS, 12, 36), "No vital signs were charted for 25"),
        (having(breaking.without(WELL, ["HR"]), (1, "HR", 80), (2, "HR", 84)), "(HR)"),
        (
            having(breaking.without(WELL, breaking.MONITORS), (25, "HR", 80), (45, "HR", 84)),
            "only 2",
        ),
    ],
)
def test_missing_data(found, stay, words):
    assert words in found(stay)["insufficient_data"]


def test_six_hours_are_enough(found):
    assert found(WELL, hours=6) == {}


@pytest.mark.parametrize("name", ["HR", "NISysABP"])
@pytest.mark.parametrize("start", [0, 36])
def test_a_frozen_value(found, name, start):
    assert f"({name}) did not change" in found(breaking.frozen(WELL, name, start))["bad_data"]


@pytest.mark.parametrize(
    ("name", "icu_type", "start", "stop", "hours", "frozen"),
    [
        ("HR", "medical", 34, 48, 48, True),
        ("HR", "cardiac_surgery", 34, 48, 48, False),  # it may be paced
        ("HR", "cardiac_surgery", 0, 8, 8, False),
        ("HR", "cardiac_surgery", 24, 48, 48, True),
        ("HR", "medical", 10, 24, 48, False),  # it has moved since
        ("HR", "medical", 0, 44, 48, True),
        ("NIDiasABP", "medical", 10, 24, 48, True),
    ],
)
def test_how_long_a_value_may_stand(found, name, icu_type, start, stop, hours, frozen):
    stay = changed(having(WELL, icu_type=icu_type), [name], start, stop, lambda _: 80)
    assert ("bad_data" in found(stay, hours=hours)) == frozen


def test_a_monitor_may_resend_an_unused_cuff_while_the_line_moves(found):
    cuff = having(SEPSIS, (0.2, "NISysABP", 99), (0.4, "NISysABP", 103))
    assert found(breaking.every_minute(cuff)) == {}
    no_line = breaking.without(cuff, breaking.ARTERIAL_LINE)
    assert "frozen" in found(breaking.every_minute(no_line))["bad_data"]


def test_a_unit_that_changes_late_in_the_stay(found):
    stay = changed(WELL, ["Temp"], 30, 48, lambda value: 1.8 * value + 32)
    assert "last 3 values of temperature" in found(stay)["bad_data"]


def test_urine_as_a_running_total(found):
    totals = count(80, 80)
    stay = changed(WELL, ["Urine"], 0, 48, lambda _: next(totals))
    assert "running total" in found(stay)["bad_data"]


def test_one_stray_value_is_only_a_notice(found):
    assert found(having(WELL, (3, "pH", 735))) == {}
    assert "2 of 2" in found(having(WELL, (3, "pH", 735), (9, "pH", 741)))["bad_data"]
    assert "unit" in found(having(WELL, (3, "pH", 7, "x"), (9, "pH", 7, "x")))["bad_data"]


@pytest.mark.parametrize(("age", "child"), [(0, True), (4, True), (17.9, True), (18, False)])
def test_children_are_out_of_the_population(found, age, child):
    assert ("out_of_population" in found(replace(WELL, patient=Patient(age=age)))) == child
