"""Naming merged files of formats 1 and 2, in which only a copy suffix shows the branch of a fork."""

from collections import defaultdict
from collections.abc import Callable, Collection

from experiment.transfer.copy_planner import CopyPlanner
from experiment.transfer.log_files import LogFileSet


def allocate_suffixes_for_colliding_logs(
    logs: list[LogFileSet], planner: CopyPlanner
) -> dict[tuple[str, str], str]:
    """Return the new suffix for each source `(directory, suffix)` whose logs form a second branch here."""
    groups: dict[tuple[str, str, str], list[LogFileSet]] = defaultdict(list)
    for log in logs:
        groups[log.directory, log.suffix, log.participant].append(log)
    return {
        (directory, suffix): branch_suffix
        for (directory, suffix, participant), group in groups.items()
        if (branch_suffix := planner.allocate_legacy_collision_suffix(group, f"sub-{participant}/"))
    }


def choose_legacy_payment_file_name(
    stem: str,
    branch_suffix: str,
    source_checksum: str,
    existing_names: Collection[str],
    get_checksum: Callable[[str], str],
) -> str:
    """Name a payment of format 2 so that it stays with its branch, and displaces no other payment.

    `get_checksum` takes one of `existing_names`.
    """
    same_stem_names = sorted(name for name in existing_names if name.startswith(stem))
    for name in same_stem_names:
        if get_checksum(name) == source_checksum:
            return name
    branch_name = f"{stem}{branch_suffix}.json"
    return f"{stem} ({source_checksum[:8]}).json" if branch_name in same_stem_names else branch_name
