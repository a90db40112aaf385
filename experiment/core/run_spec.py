"""The specification of a run: its participant, mode, treatment and seeds."""

import hashlib
import unicodedata
from typing import Literal

from params.errors import InputError
from params.files import Schema
from params.identity import validate_participant_id
from params.protocol import Protocol
from params.study import MAX_VISITS

Mode = Literal["practice", "lab", "scanner", "emulate"]
REAL_MODES = ("lab", "scanner")
# The modes in which a participant responds, as opposed to simulated runs and test runs.
PARTICIPANT_MODES = ("practice", *REAL_MODES)


class RunSpec(Schema):
    """The values that, together with the protocol, regenerate a run."""

    participant: str
    mode: Mode
    simulated: bool
    visit: int = 1
    run: int
    treatment: str | None
    seed: int
    jitter_seed: int
    is_refresher: bool = False  # stored, because practice in an older log of a later visit has full length

    @property
    def logged_mode(self) -> str:
        """The mode under which the run's log is stored."""
        return get_logged_mode(self.mode, self.simulated)

    @property
    def is_scanner_synced(self) -> bool:
        """Whether a scanner pulse sets time zero."""
        return self.mode in ("scanner", "emulate")


def get_logged_mode(mode: Mode, simulated: bool) -> str:
    """Return the mode under which a log is stored: "simulated" for a model's run, else `mode`."""
    return "simulated" if simulated else mode


def is_refresher_practice(protocol: Protocol, mode: Mode, visit: int) -> bool:
    """Return whether `mode` is practice, and `visit` shortens it to one run of `refresher_trials`."""
    return mode == "practice" and visit > 1 and protocol.refresher_trials > 0


def get_planned_run_count(protocol: Protocol, mode: Mode, visit: int = 1) -> int:
    """Return the number of runs that `protocol` plans for a participant in `mode` and `visit`."""
    if is_refresher_practice(protocol, mode, visit):
        return 1
    return protocol.practice_run_count if mode == "practice" else protocol.run_count


def mix_seed(*parts: object) -> int:
    """Hash `parts` into a seed of 48 bits, which JSON readers and spreadsheets store exactly."""
    # Operating systems differ in the Unicode normal form of characters such as ü.
    return int.from_bytes(
        hashlib.sha256(unicodedata.normalize("NFC", "/".join(map(str, parts))).encode()).digest()[:6]
    )


def build_run_spec(
    protocol: Protocol,
    participant: str,
    mode: Mode,
    run: int,
    *,
    visit: int = 1,
    simulated: bool = False,
    seed: int | None = None,
    restarts: int = 0,
) -> RunSpec:
    """Derive a run's treatment and seeds.

    `seed` replaces the study's name as the base of the seeds. `restarts` is the number of earlier attempts
    that started this run from trial 1.
    """
    validate_participant_id(participant)
    if not 1 <= visit <= MAX_VISITS:
        raise InputError(f"--visit {visit}: expected a number from 1 to {MAX_VISITS}.")
    run_count = get_planned_run_count(protocol, mode)  # the other practice runs may follow a refresher
    if run < 1 or (run > run_count and not (protocol.demo_treatment and mode == "practice")):
        raise InputError(f"--run {run}: the {protocol.task} task has runs 1 to {run_count}.")
    treatment, slot = protocol.demo_treatment, run
    if mode != "practice":
        treatments = protocol.list_run_treatments(participant)
        treatment = treatments[run - 1]
        slot = protocol.slot_treatments.index(treatment) + treatments[:run].count(treatment)

    base_seed = protocol.study if seed is None else seed
    seed_parts = (base_seed, participant, protocol.task, mode, simulated, run, restarts)
    run_seed = jitter_seed = mix_seed(*seed_parts, visit) if visit > 1 else mix_seed(*seed_parts)
    # Practice and test runs must not expose a person to the fixed sequence of the real run.
    if mode in REAL_MODES or (simulated and mode != "practice"):
        fixed_sequences = [
            sequence for sequence in protocol.sequences if (sequence.slot, sequence.visit) == (slot, visit)
        ]
        if restarts < len(fixed_sequences):
            run_seed, jitter_seed = fixed_sequences[restarts].seed, fixed_sequences[restarts].jitter_seed
    return RunSpec(
        participant=participant,
        mode=mode,
        simulated=simulated,
        visit=visit,
        run=run,
        treatment=treatment,
        seed=run_seed,
        jitter_seed=jitter_seed,
        is_refresher=run == 1 and is_refresher_practice(protocol, mode, visit),
    )
