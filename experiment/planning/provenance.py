"""The provenance that a new attempt stores: its participant's records, its predecessors and its study."""

from experiment.core.run_spec import REAL_MODES
from experiment.log.attempt_files import Attempt
from experiment.log.chains import AttemptChain
from experiment.log.format import Provenance
from experiment.log.index import LogIndex
from experiment.log.local_paths import hash_hostname_and_data_directory
from experiment.log.records import generate_random_id
from experiment.planning.participant_settings import build_participant_protocol, build_participant_settings
from experiment.selection.protocols import get_expected_values_where_different
from params.protocol import Protocol
from params.study import StudyConfig


def build_provenance(
    index: LogIndex,
    attempt: Attempt,
    protocol: Protocol,
    study: StudyConfig | None,
    resumed_chain: AttemptChain | None,
) -> Provenance:
    """Build the provenance of the new `attempt`, which runs under `protocol`."""
    participant = attempt.participant
    previous_attempts = [
        other for other in index.get_participant_attempts(participant) if other.meta_if_readable
    ]
    provenance = Provenance(
        attempt_id=generate_random_id(),
        resumed_attempt_id=resumed_chain.last.attempt_id if resumed_chain else None,
        sequence_number=1 + max((other.meta.sequence_number for other in previous_attempts), default=0),
        computer_id=hash_hostname_and_data_directory(attempt.directory.parent),
        record_ids=tuple(
            record.record_id
            for record in index.get_participant_record_history(participant)
            if record.is_column_or_setting
        ),
        study_name=study.settings.name if study else None,
    )
    if attempt.mode not in REAL_MODES:
        return provenance
    predecessor = index.build_real_attempt_lineage(participant).last_attempt
    real_run_fields: dict[str, object] = {
        "previous_attempt_id": predecessor.attempt_id if predecessor else None,
        "practice_attempt_ids": tuple(
            other.attempt_id for other in previous_attempts if other.mode == "practice"
        ),
    }
    if resumed_chain:
        real_run_fields |= resumed_chain.first.meta.model_dump(include={"expected_values", "accommodations"})
    elif study:
        settings = build_participant_settings(index, participant)
        real_run_fields["expected_values"] = get_expected_values_where_different(
            build_participant_protocol(study, attempt.task, settings), protocol
        )
        real_run_fields["accommodations"] = settings.accommodations.get(attempt.task, {})
    return provenance.model_copy(update=real_run_fields)
