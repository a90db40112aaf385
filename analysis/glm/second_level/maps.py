"""The group test of one effect: its sample of participants' maps, group maps and corrected clusters."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.glm.first_level.maps import build_map_path, save_statistic_maps
from analysis.glm.images import VoxelSet, load_map_values_at_voxels
from analysis.glm.second_level.clusters import ClusterTestResult, run_cluster_permutation_test
from analysis.glm.second_level.regression import WeightedRegression, compute_regularized_precision_weights
from analysis.glm.second_level.terms import GroupTestTerm
from analysis.glm.settings import ALPHA, CLUSTER_FORMING_P, MIN_GROUP_SIZE, MapEffect
from analysis.glm.spec import GLMSpec
from analysis.glm.steps import StepResult

WHOLE_BRAIN = "whole brain"


@dataclass(frozen=True)
class GroupSample:
    """The inputs of one group test: one map, or one difference of maps, per participant."""

    step_keys: dict[str, str]  # by participant, the cache key of the step that wrote their maps
    signed_effects: tuple[tuple[MapEffect, int], ...]  # the maps that are summed for each participant
    model: WeightedRegression

    @classmethod
    def from_participant_results(
        cls,
        effect: MapEffect,
        results_by_subject: Mapping[str, StepResult],
        group_term: GroupTestTerm | None = None,
    ) -> GroupSample | None:
        """Build the sample of participants who have the maps and covariates, or None if they are too few.

        The model tests `group_term` if one is given, and otherwise the mean.
        """
        signed_effects: tuple[tuple[MapEffect, int], ...] = ((effect, 1),)
        if group_term and group_term.visit_pair:
            first_visit, later_visit = group_term.visit_pair
            signed_effects = (replace(effect, visit=first_visit), -1), (replace(effect, visit=later_visit), 1)
        variances = {
            subject: sum(result["variances"][summand.file_name_entities] for summand, _ in signed_effects)
            for subject, result in results_by_subject.items()
            if all(summand.file_name_entities in result["variances"] for summand, _ in signed_effects)
            and (group_term is None or subject in group_term.columns.index)
        }
        if len(variances) < MIN_GROUP_SIZE:
            return None
        weights = compute_regularized_precision_weights(list(variances.values()))
        model = WeightedRegression.build_mean_test(weights, effect.two_sided)
        if group_term:
            columns = group_term.columns.loc[list(variances)]
            tested, nuisance = columns[group_term.term], columns.drop(columns=group_term.term)
            model = WeightedRegression(weights, tested.to_numpy(), nuisance.to_numpy(), two_sided=True)
        step_keys = {subject: results_by_subject[subject]["key"] for subject in variances}
        return cls(step_keys, signed_effects, model) if model.is_estimable else None

    @property
    def fingerprint(self) -> tuple[object, ...]:
        """The values that represent this object in a cache key."""
        return self.step_keys, self.signed_effects, astuple(self.model)

    def load_participant_effect_maps(self, maps_root: Path, task: str, voxels: VoxelSet) -> np.ndarray:
        """Load the participants' effect maps, with shape (participants, voxels)."""
        return np.array(
            [
                sum(
                    sign
                    * load_map_values_at_voxels(
                        maps_root / build_map_path(task, subject, effect, "effect"), voxels
                    )
                    for effect, sign in self.signed_effects
                )
                for subject in self.step_keys
            ]
        )


def run_cluster_tests_and_save_group_maps(
    output_directory: Path,
    task: str,
    effect: MapEffect,
    sample: GroupSample,
    voxels: VoxelSet,
    max_permutations: int,
    small_volume_masks: Mapping[str, np.ndarray],
) -> StepResult:
    """Test `effect` in the whole brain and in each small volume, and write its group maps.

    Each of `small_volume_masks` has a boolean per voxel.
    """
    effects, model = sample.load_participant_effect_maps(output_directory, task, voxels), sample.model
    test = run_cluster_permutation_test(effects, voxels, CLUSTER_FORMING_P, max_permutations, model)
    p_column = GLMSpec.for_task(task).corrected_p_column
    peak_tables = [_label_peak_significance_and_volume(test, p_column, WHOLE_BRAIN)]
    for name, mask in small_volume_masks.items():
        if mask.any():
            volume_test = run_cluster_permutation_test(
                effects[:, mask], voxels.select(mask), CLUSTER_FORMING_P, max_permutations, model
            )
            peak_tables.append(_label_peak_significance_and_volume(volume_test, p_column, name))

    is_significant = np.isin(test.labels, peak_tables[0]["cluster"][peak_tables[0]["significant"]])
    maps = {
        "effect": model.compute_tested_coefficient(effects),
        "t": test.t,
        "tCorrected": np.where(is_significant, test.t, 0),
    }
    return {
        "files": save_statistic_maps(output_directory, task, "group", effect, maps, voxels),
        "peaks": [row for table in peak_tables for row in table.to_dict("records")],
        "participant_count": len(effects),
        "df": model.df,
        "t_threshold": model.compute_t_threshold(CLUSTER_FORMING_P),
        "permutation_count": test.permutation_count,
        "min_attainable_p": test.min_attainable_p[p_column],
    }


def _label_peak_significance_and_volume(
    test: ClusterTestResult, p_column: str, search_volume: str
) -> pd.DataFrame:
    return test.peaks.assign(volume=search_volume, significant=test.peaks[p_column] <= ALPHA)
