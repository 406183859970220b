"""Broken feeds, and patients whom the model is not for."""

from dataclasses import replace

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


def test_sparser_charting_is_no_fault(found):
    assert found(WELL) == found(SEPSIS) == found(breaking.sparse(WELL)) == {}
    assert found(breaking.sparse(SEPSIS)) == {}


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
        (breaking.without(WELL, breaking.MONITORS), "No heart rate"),
        (breaking.gap(WELL, 36), "may have stopped"),
        (breaking.gap(WELL, 15), "Nothing at all"),
        (having(breaking.without(WELL, ["HR"]), (1, "HR", 80), (2, "HR", 84)), "(HR)"),
        (
            having(breaking.without(WELL, breaking.MONITORS), (9, "HR", 80), (45, "HR", 84)),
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
    ("icu_type", "start", "frozen"),
    [("cardiac_surgery", 34, False), ("cardiac_surgery", 24, True), ("medical", 34, True)],
)
def test_a_paced_heart_may_keep_its_rate_for_longer(found, icu_type, start, frozen):
    stay = breaking.frozen(having(WELL, (start, "HR", 80), icu_type=icu_type), "HR", start)
    paced = [
        one._replace(value=80) if one.name == "HR" and one.hour >= start else one
        for one in stay.observations
    ]
    assert ("bad_data" in found(replace(stay, observations=paced))) == frozen


def test_one_stray_value_is_only_a_notice(found):
    assert found(having(WELL, (3, "pH", 735))) == {}
    assert "2 of 2" in found(having(WELL, (3, "pH", 735), (9, "pH", 741)))["bad_data"]
    assert "unit" in found(having(WELL, (3, "pH", 7, "x"), (9, "pH", 7, "x")))["bad_data"]


@pytest.mark.parametrize(("age", "child"), [(0, True), (4, True), (17.9, True), (18, False)])
def test_children_are_out_of_the_population(found, age, child):
    assert ("out_of_population" in found(replace(WELL, patient=Patient(age=age)))) == child
