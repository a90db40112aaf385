"""The formula's terms, such as group, age and visit, as regressions over participants' maps.

Each participant contributes one map to a test, so that sign-flipping stays valid: the mean of their visits
for a term that is constant across visits, and the change from the first visit for any other.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from analysis.bids.runs import PreprocessedRun
from analysis.logs import Study
from analysis.output.shareable import strip_absolute_directories
from params.errors import InputError
from params.formula import VISIT_COLUMN

_POWER_PATTERN = re.compile(r"\^\d$")
_VISIT_PAIR_SUFFIX_PATTERN = re.compile(r" \(visits \d+ and \d+\)$")
_VISIT_CONTRAST_PATTERN = re.compile(r"(?:^|:)visit\[(\d+) - (\d+)\]")


@dataclass(frozen=True)
class GroupTestTerm:
    """One term of the formula, with the design of its group test."""

    term: str
    columns: pd.DataFrame  # the term's column and the nuisance columns, indexed by participant
    visit_pair: tuple[int, int] | None = None  # the first and later visit, for a test of their difference

    @property
    def fingerprint(self) -> tuple[str, str, tuple[int, int] | None]:
        """The values that represent this object in a cache key."""
        return self.term, self.columns.to_csv(), self.visit_pair


def build_group_tests_from_formula(
    study: Study,
    runs: Sequence[PreprocessedRun],
    formula: str | None,
    participants_path: Path | None,
    notes: list[str],
) -> list[GroupTestTerm]:
    """Build the group tests of `formula`, by default the study's, for one task's `runs`.

    A participant who lacks a covariate in any visit is excluded, because their maps combine their visits.
    If the study has too few participants for its own formula, this appends to `notes` instead of raising
    `InputError`, so that the other maps are still computed.
    """
    task, formula_text = runs[0].scan.task, study.formula if formula is None else formula
    visits = pd.DataFrame(
        list(dict.fromkeys((run.scan.subject, run.scan.visit) for run in runs)),
        columns=["participant", "visit"],
    )
    if participants_path and not formula_text:
        raise InputError('`participants` needs a `formula`, such as "group + age".')
    if not formula_text and visits["visit"].nunique() == 1:
        return []
    from analysis.fitting.hierarchical.covariates import Covariates, InsufficientDataError  # loads numba
    from analysis.fitting.hierarchical.formula import Formula
    from analysis.fitting.hierarchical.rating_covariates import add_rating_covariates

    trials, study_table = study.trials[task], study.participants_files.get(task) if formula_text else None
    try:
        covariates = Covariates.from_sources(participants_path or study_table or trials, trials, study_table)
        covariates = add_rating_covariates(covariates, formula_text, study, task)
        task_formula = Formula(formula_text, covariates)
        values = task_formula.read_covariates(visits)
        is_missing = values.is_missing.groupby(level="participant").transform("any")
        # If nobody is complete, the design's error names the missing values.
        if (is_complete := ~is_missing.any(axis="columns").to_numpy()).any():
            visits = visits[is_complete]
        design = task_formula.build_design_matrix(visits)
    except InsufficientDataError as error:
        if formula or participants_path:
            raise
        reason = strip_absolute_directories(
            str(error), [], *(path.parent for path in study.participants_files.values())
        )
        notes.append(f"The {task} maps are not compared between groups or visits. {reason}")
        return []
    matrix = pd.DataFrame(design.matrix, pd.MultiIndex.from_frame(visits), design.terms).astype(float)
    variables_by_term = dict(zip(design.terms, design.term_variables, strict=True))
    tests = list(_iter_between_and_within_subject_tests(matrix, variables_by_term))
    conditions_by_term = dict(zip(design.terms, design.term_conditions, strict=True))
    sentences = (
        *values._replace(is_missing=is_missing).describe_missing_values(),
        *_iter_condition_sentences(tests, variables_by_term, conditions_by_term),
    )
    notes.extend(f"Group maps of the {task} task: {sentence}" for sentence in sentences)
    return tests


def _iter_condition_sentences(
    tests: Sequence[GroupTestTerm],
    variables_by_term: Mapping[str, frozenset[str]],
    conditions_by_term: Mapping[str, Mapping[str, str]],
) -> Iterator[str]:
    """Yield the values at which each tested term holds, if its own test includes an interaction with it."""
    for test in tests:
        term = _VISIT_PAIR_SUFFIX_PATTERN.sub("", test.term)
        interactions = [variables_by_term[name] for name in test.columns if name != test.term]
        conditions = [
            condition
            for variable, condition in conditions_by_term[term].items()
            if any(variables >= variables_by_term[term] | {variable} for variables in interactions)
        ]
        if conditions:
            yield f"`{test.term}` enters an interaction, so its maps hold at {', '.join(conditions)}."


def _iter_between_and_within_subject_tests(
    design: pd.DataFrame, variables_by_term: Mapping[str, frozenset[str]]
) -> Iterator[GroupTestTerm]:
    """Split `design`, indexed by participant and visit, into between- and within-participant tests."""
    visit_pairs = {
        name: (int(match[2]), int(match[1]))
        for name in design
        if VISIT_COLUMN in variables_by_term[name] and (match := _VISIT_CONTRAST_PATTERN.search(name))
    }
    differences = {
        (first, later): (design.xs(later, level="visit") - design.xs(first, level="visit")).dropna()
        for first, later in dict.fromkeys(visit_pairs.values())
    }
    # The change in a covariate that changes equally for everyone, such as age, is collinear with the visit.
    main_terms = [name for name in design if len(variables_by_term[name]) == 1]
    varying_variables = {
        variable
        for name in main_terms
        if not _POWER_PATTERN.search(name)
        and any(_has_variance(table[name]) for table in differences.values())
        for variable in variables_by_term[name]
    }
    within_terms = [
        name for name in design if name not in visit_pairs and variables_by_term[name] & varying_variables
    ]
    between_terms = [name for name in design if name not in visit_pairs and name not in within_terms]

    # A participant who missed a visit has a mean over different visits, for which the main terms adjust.
    means = design.groupby("participant", sort=False).mean()
    between_columns = means[[name for name in design if name in between_terms or name in main_terms]]
    yield from (GroupTestTerm(name, between_columns) for name in between_terms[1:])  # without the intercept
    for pair, difference in differences.items():
        columns = difference[
            [name for name in design if visit_pairs.get(name) == pair or name in within_terms]
        ]
        for name in columns:
            if name in visit_pairs:
                yield GroupTestTerm(name, columns, pair)
            elif columns[name].any():
                label = f"{name} (visits {pair[0]} and {pair[1]})" if len(differences) > 1 else name
                yield GroupTestTerm(label, columns.rename(columns={name: label}), pair)


def _has_variance(values: pd.Series) -> bool:
    return bool(values.max() - values.min() > 1e-9 * values.abs().max())
