"""When a patient came to the ICU. An Encounter's own start is often the hospital admission."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from demur.stays.fhir.bundle import Bundle, local_id
from demur.stays.fhir.resources import Concept, Encounter, Location, Period, Reference, instant
from demur.stays.lexicon import Lexicon

_SAME_STAY = timedelta(hours=24)  # between two periods, as for a new bed or a trip to theatre
_NOT_HAPPENED = ("planned", "reserved", "cancelled", "entered-in-error")
_ICU_CODES = (
    "ICU",
    "http://terminology.hl7.org/CodeSystem/v3-RoleCode|CCU",
    "http://snomed.info/sct|309904001",  # intensive care unit
    "http://snomed.info/sct|305351004",  # admission to one
)
_MOST_PARENTS = 5  # a bed in a room in a wing in a ward


class Admission(NamedTuple):
    """A patient's time in the ICU."""

    start: datetime
    end: datetime | None
    over: bool  # which a Bundle may say without saying when
    ward: str  # a type of ICU, or `other`
    encounter: str  # its id
    source: str  # the element that told


def find_admission(bundle: Bundle, lexicon: Lexicon, by: datetime | None) -> Admission | None:
    """Return the latest time in an ICU that had begun `by` then."""
    locations = dict(bundle.resources(Location))
    by_location, by_encounter = [], []

    def admission(
        encounter: Encounter, period: Period, over: bool, ward: str | None, source: str
    ) -> list[Admission]:
        start, end = (instant(text, lexicon.site.timezone) for text in (period.start, period.end))
        if ward is None or start is None or (by and start > by):
            return []
        over = over or encounter.status == "finished" or (bool(period.end) and end is None)
        return [Admission(start, end, over and end is None, ward, encounter.id, source)]

    for address, encounter in bundle.resources(Encounter):
        if encounter.status in _NOT_HAPPENED:
            continue
        for visit in encounter.location:
            if visit.status not in _NOT_HAPPENED:
                ward = _ward(_place_names(visit.location, address, bundle, locations), lexicon)
                over, source = visit.status == "completed", "Encounter.location.period"
                by_location += admission(encounter, visit.period, over, ward, source)
        kinds = (*encounter.type, encounter.service_type, Concept((encounter.kind,)))
        names = [name for kind in kinds for name in kind.names()]
        if ward := _ward(names, lexicon):
            by_encounter += admission(encounter, encounter.period, False, ward, "Encounter.period")

    located, whole = _latest(by_location), _latest(by_encounter)
    if located and not (whole and located.end and whole.start - located.end > _SAME_STAY):
        return located
    return whole


def _latest(periods: list[Admission]) -> Admission | None:
    """Join the periods that are one stay, and return the last stay."""
    stay = None
    for one in sorted(periods, key=lambda period: period.start):
        if stay is None or not _goes_on(stay, one):
            stay = one
        elif stay.over or (stay.end and (one.end is None or one.end > stay.end)):
            stay = stay._replace(end=one.end, over=one.over)
    return stay


def _goes_on(stay: Admission, later: Admission) -> bool:
    return later.start - stay.end <= _SAME_STAY if stay.end else later.encounter == stay.encounter


def _ward(names: Iterable[str], lexicon: Lexicon) -> str | None:
    standard = None
    for name in names:
        if ward := lexicon.ward(name):
            return ward
        if name in _ICU_CODES:
            standard = "other"
    return standard


def _place_names(
    place: Reference, seen_from: str, bundle: Bundle, locations: Mapping[str, Location]
) -> Iterator[str]:
    """Yield what a site map might call a place, and then the places that it is part of."""
    for _ in range(_MOST_PARENTS):
        yield from filter(None, (place.reference, local_id(place.reference), place.display))
        if place.identifier:
            yield place.identifier.value
        seen_from = bundle.resolve(place.reference, seen_from)
        if (location := locations.get(seen_from)) is None:
            return
        yield from (location.id, location.name, *(one.value for one in location.identifier))
        yield from (name for kind in location.type for name in kind.names())
        if location.part_of is None:
            return
        place = location.part_of
