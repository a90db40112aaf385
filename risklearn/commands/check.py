"""`risklearn check`."""

from pathlib import Path

from params.errors import InputError
from params.task_registry import TASK_NAMES, TaskName
from risklearn.options.common import ProtocolOptions, SiteFile, StudyLocation

MAX_TIMEOUT_S = 3600


def check(
    task: TaskName | None = None,
    *,
    learn: bool = False,
    out: Path | None = None,
    no_scanner: bool = False,
    screen: int | None = None,
    timeout: float = 30,
    windowed: bool = False,
    site: SiteFile = None,
    changes: ProtocolOptions = ProtocolOptions(),
    location: StudyLocation = StudyLocation(),
) -> int:
    """Test buttons, trigger, screen, disk and power, with the participant in position.

    If the site has an eye tracker, the last check calibrates it.

    Parameters
    ----------
    task
        The task whose TR the scanner must have. Default: either task's.
    learn
        Detect the keys, serial port, pulses per volume, support for held buttons, mirroring, scale and
        offset, and write them to a site profile.
    out
        The file that --learn writes. It must not exist. Default: site.toml in the study or current directory.
    no_scanner
        Skip the trigger check, for example on a laptop. In a lab study it is skipped unless TASK is given.
    screen
        The index of the participant's screen, from 0. Overrides the site profile.
    timeout
        Seconds to wait for each response. The timeout for the first pulse is twice as long.
    windowed
        For a test run: use a window instead of the full screen.
    """
    from experiment.devices.window import open_window_backend
    from experiment.engine.backend import RunStoppedError
    from experiment.log.findings import format_preflight_finding
    from experiment.preflight.checklist import run_checks_and_yield_findings
    from experiment.preflight.computer import check_disk_and_power
    from experiment.preflight.context import PreflightContext
    from experiment.preflight.site_profile import validate_new_writable_path, write_new_minimal_site_profile
    from params.site import SITE_FILE, find_site_file, load_site
    from stimuli.texts.catalog import load_texts

    if not 0 < timeout <= MAX_TIMEOUT_S:
        raise InputError(f"--timeout {timeout:g}: must be above 0 and at most {MAX_TIMEOUT_S} seconds.")
    if out and not learn:
        raise InputError("--out names the profile that --learn writes. Add --learn.")
    if (params := changes.params) and not task:
        raise InputError(f"--params {params}: name its task too, as in `check robot --params {params}`.")
    study, data_directory = location.find_study_and_data()
    no_scanner = no_scanner or bool(study and study.settings.mode == "lab" and not task)
    base_directory = study.directory if study else Path()
    if learn and site and not out and not site.exists():
        site, out = None, site  # --site names the profile to write
    out = out or base_directory / SITE_FILE
    if learn:
        validate_new_writable_path(out)
    site = find_site_file(site, base_directory)
    profile = load_site(site) if screen is None else load_site(site, screen=screen)
    texts = load_texts(profile.language)
    tasks = study.settings.tasks if study else TASK_NAMES
    tr_by_task = {name: changes.load(name, study).tr for name in ([task] if task else tasks)}

    print(f"Site profile: {site or 'the defaults'}.")
    print(f"`{profile.continue_keys[0]}` skips a check; `{profile.abort_keys[0]}` twice stops.")
    findings = check_disk_and_power(data_directory, "scanner")
    print(*map(format_preflight_finding, findings), sep="\n", flush=True)
    try:
        with open_window_backend(
            profile, windowed, needs_background_keys=not no_scanner, probe_all_ports=learn
        ) as backend:
            context = PreflightContext(backend, texts, timeout, learn)
            for finding in run_checks_and_yield_findings(context, {} if no_scanner else tr_by_task):
                findings.append(finding)
                print(format_preflight_finding(finding), flush=True)
    except RunStoppedError as error:
        print(f"The check did not finish ({error}). Nothing was written.")
        return 1

    print()
    for level, label in (("fail", "Failed"), ("warn", "Warnings"), ("skip", "Not checked")):
        if check_names := [finding.code for finding in findings if finding.level == level]:
            print(f"{label}: {', '.join(check_names)}.")
    failed_checks = {finding.code for finding in findings if finding.level == "fail"}
    print("Apply the suggested fixes above, and check again." if failed_checks else "No check failed.")
    if learn and failed_checks - {"Legibility", "Eye tracker"}:  # nothing that is learned depends on these
        print("No profile was written.")
    elif learn:
        write_new_minimal_site_profile(context.site, out)
        usage_hint = (
            "`run` uses it from this directory"
            if out == base_directory / SITE_FILE
            else f"Use it with --site {out}"
        )
        print(f"Wrote {out}. {usage_hint}. Ask the scanner's physicist whether `dummies` in it is right.")
    return int(bool(failed_checks))
