"""Reads the same stays as challenge records, JSON, a table and FHIR, and compares the answers."""

import json
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

import demur
from benchmarks import exports
from benchmarks.data import stays_of
from benchmarks.speed.workload import request_of


def largest_differences(data: Path, count: int) -> dict[str, float]:
    """For each format, how far a probability ever is from that of the challenge's record."""
    predictor = demur.load(device="cpu")
    stays = [stay for stay in islice(stays_of(data, "b"), count) if len(stay.observations)]
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        files = {
            "site.toml": exports.SITE,
            "table.csv": exports.as_csv(exports.long_rows(stays)),
            "patients.csv": exports.as_csv(exports.patient_rows(stays)),
        }
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
        for kind in ("json", "fhir"):
            (folder / kind).mkdir()
        for stay in stays:
            sent = exports.parameters_of(exports.bundle_of(stay), as_of=exports.time_of(48))
            (folder / "fhir" / f"{stay.id}.json").write_text(json.dumps(sent))
            (folder / "json" / f"{stay.id}.json").write_text(request_of(stay))

        def risks(read: object) -> dict[str | None, float]:
            return {one.id: one.mortality_probability for one in predictor.predict_many(read)}

        expected = risks(stays)
        found = {
            "JSON": risks(demur.read_stays(folder / "json")),
            "Table": risks(
                demur.read_stays(folder / "table.csv", patients=folder / "patients.csv")
            ),
            "FHIR": risks(demur.read_stays(folder / "fhir", site=folder / "site.toml")),
        }
    return {
        name: max(abs(answers[key] - risk) for key, risk in expected.items())
        for name, answers in found.items()
    }


def main(data: Path, count: int = 4000) -> None:
    """DATA holds set B."""
    print(largest_differences(data, count))


if __name__ == "__main__":
    typer.run(main)
