"""Simulation of attempts on a virtual clock, for tests and benchmarks that need logs."""

import random

from experiment.core.pulse_train import PulseFaults
from experiment.engine.backend import RunStoppedError
from experiment.engine.virtual import build_virtual_backend
from experiment.planning.deviations import apply_or_require_deviation_reason
from experiment.planning.run_plan import plan_run
from params.protocol import load_protocol
from params.site import load_site


def respond_randomly(stimulus):
    """Return a random response that depends only on the run and trial, so that a resume repeats it."""
    uniform = random.Random(f"{stimulus['run']}/{stimulus['trial']}").random()
    return 3 * uniform - 1 if "sun" in stimulus else uniform


def simulate_attempt(
    data_directory,
    task="robot",
    *settings,
    participant="001",
    mode="emulate",
    site=None,
    refresh_rate=None,
    agent=respond_randomly,
    faults=None,
    stop_at=None,
    before=None,
    recorders=None,
    files=None,
    reason=None,
    **options,
):
    """Run one attempt on a virtual backend, and return its `Attempt`.

    `settings` are `KEY=VALUE` overrides of the protocol, and `options` are passed to `plan_run`. `stop_at`
    aborts the run at that time on the backend's clock, where emulated pulses start 1 s after arming.
    `before(backend, plan)` is called before the run, and can schedule keys such as a scanner's pulses.
    """
    site = site or load_site()
    plan = plan_run(
        load_protocol(task, settings=settings), site, data_directory, participant, mode, **options
    )
    plan = plan if reason is None else apply_or_require_deviation_reason(plan, reason)
    plan.faults, plan.files = faults or PulseFaults(), files or plan.files
    backend = build_virtual_backend(site, refresh_rate)
    if before:
        before(backend, plan)
    pending_stops = [] if stop_at is None else [RunStoppedError("aborted", "stopped by a test")]

    def build_empty_scene_and_check_stop(*_):
        if pending_stops and backend.get_time() >= stop_at:
            backend.pending_stop = pending_stops.pop()
        return ()

    plan.open_log_and_create_runner(backend, build_empty_scene_and_check_stop, agent, recorders).run()
    return plan.attempt
