"""Merging another computer's logs into a study, and copying a study to another directory."""

from experiment.transfer.backups import back_up_study, is_backup_up_to_date
from experiment.transfer.merging import merge_logs_and_participant_tables
from experiment.transfer.partial_copy import (
    copy_settings_and_ids_for_practice,
    copy_study_with_selected_participants,
)
from experiment.transfer.practice_file import load_practice_results
from experiment.transfer.practice_owner import UnconfirmedOwnerError, list_known_ids
from experiment.transfer.result import TransferResult

__all__ = [
    "TransferResult",
    "UnconfirmedOwnerError",
    "back_up_study",
    "copy_settings_and_ids_for_practice",
    "copy_study_with_selected_participants",
    "is_backup_up_to_date",
    "list_known_ids",
    "load_practice_results",
    "merge_logs_and_participant_tables",
]
