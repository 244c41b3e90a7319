"""Writes the made-up tables of the tutorial into the current folder. No real person is in them.

Each clinic's instruments have their own offsets, and all measurements drift together from visit
to visit. The diagnosis shows in what remains, which no clinic has enough patients to find alone.
"""

from pathlib import Path

import numpy as np
import pandas as pd

MEASUREMENTS = {  # typical value, and spread
    "glucose": (5.6, 0.3),
    "albumin": (42.0, 1.5),
    "creatinine": (80.0, 6.0),
    "sodium": (140.0, 1.2),
    "calcium": (2.3, 0.05),
    "haemoglobin": (140.0, 5.0),
    "platelets": (260.0, 20.0),
    "ferritin": (120.0, 12.0),
    "urea": (5.5, 0.4),
    "bilirubin": (12.0, 1.1),
    "potassium": (4.2, 0.12),
    "chloride": (102.0, 1.3),
    "magnesium": (0.85, 0.03),
    "cholesterol": (5.0, 0.25),
}
DIAGNOSES = ["healthy", "type A", "type B"]
SITES = ["Graz", "Leeds", "Porto", "Turku", "Zürich"]

rng = np.random.default_rng(1)
typical, spread = np.array(list(MEASUREMENTS.values())).T
signatures = 0.5 * rng.normal(size=(len(DIAGNOSES), len(MEASUREMENTS)))
drifts = rng.normal(size=(9, len(MEASUREMENTS)))
offsets = dict(zip(SITES, 1.2 * rng.normal(size=(len(SITES), len(MEASUREMENTS))), strict=True))


def visits(sites: list[str], patients_per_site: int, prefix: str) -> pd.DataFrame:
    """Two visits of each patient."""
    rows = []
    for site in sites:
        for number in range(patients_per_site):
            kind, patient = number % len(DIAGNOSES), f"{prefix}{len(rows) // 2 + 1:03}"
            person = offsets[site] + signatures[kind] + 0.25 * rng.normal(size=len(typical))
            for _ in range(2):
                noise = rng.normal(size=len(drifts)) @ drifts + 0.15 * rng.normal(size=len(typical))
                values = (typical + spread * (person + noise)).round(2)
                rows.append([patient, site, *values, DIAGNOSES[kind]])
    return pd.DataFrame(rows, columns=["patient", "site", *MEASUREMENTS, "diagnosis"])


clinics = visits(SITES[:4], 12, "P")
clinics.loc[[5, 40], "ferritin"] = np.nan
clinics.loc[71, "diagnosis"] = ""
clinics.insert(2, "visit date", pd.date_range("2024-01-08", periods=len(clinics), freq="3D"))
with Path("clinics.csv").open("w", encoding="utf-8", newline="") as file:
    file.write("Blood panel of four clinics (made-up data)\n\n")
    clinics.to_csv(file, sep=";", decimal=",", index=False)
visits(SITES[:4], 3, "N").drop(columns="diagnosis").to_csv("new_patients.csv", index=False)
visits(SITES[4:], 6, "Z").to_csv("new_site.csv", index=False)


def pupils(schools: list[str], count: int, seed: int) -> pd.DataFrame:
    """Practice helps less and less, schools differ in level, and Hillside's marks are noisy."""
    rng, school = np.random.default_rng(seed), np.repeat(schools, count)
    entry, hours = rng.normal(100, 15, len(school)).round(), rng.uniform(0, 12, len(school))
    absences, travel = rng.poisson(4, len(school)), rng.integers(5, 60, len(school))
    level = np.array([SCHOOL_LEVELS[name] for name in school])
    score = level + 0.4 * (entry - 100) + 24 * (1 - np.exp(-hours / 2.5)) - 0.8 * absences
    score += np.where(school == "Hillside", 7, 2.5) * rng.normal(size=len(school))
    columns = {"entry test": entry, "practice hours": hours.round(1), "absences": absences}
    columns |= {"travel minutes": travel, "score": score.round()}
    return pd.DataFrame({"school": school, **columns})


SCHOOL_LEVELS = {"Abbey": 44, "Brook": 36, "Castle": 49, "Dene": 40, "Hillside": 42, "Moor": 32}
*SCHOOLS, NEW_SCHOOL = SCHOOL_LEVELS
pupils(SCHOOLS, 24, seed=1).to_csv("pupils.csv", index=False)
pupils(["Abbey", "Hillside"], 2, seed=2).drop(columns="score").to_csv("new_pupils.csv", index=False)
pupils([NEW_SCHOOL], 8, seed=3).to_csv("new_school.csv", index=False)
