"""`risklearn web`."""

from pathlib import Path

from risklearn.options.common import StudyDirectoryOption, require_study


def web(
    *,
    out: Path,
    participant: str | None = None,
    visit: int = 1,
    language: str | None = None,
    study: StudyDirectoryOption = None,
) -> None:
    """Write one HTML file that runs the study's practice in a browser, offline. merge imports its results.

    The first call downloads the page's Python runtime, and needs npm and the network.

    Parameters
    ----------
    out
        The HTML file to write.
    participant
        Use this participant's ID, language and accommodations. Default: the page asks for the ID.
    visit
        The visit that the practice prepares for.
    language
        en, de, or a translated file in the study directory. Default: the participant's, or the site's.
    """
    from experiment.web.page import write_practice_page
    from experiment.web.runtime import DOWNLOAD_NOTICE, is_runtime_installed

    study_config = require_study(study)
    if not is_runtime_installed():
        print(DOWNLOAD_NOTICE, flush=True)
    participant = participant and participant.removeprefix("sub-")
    write_practice_page(study_config, out, participant, visit, language)
    recipient = f"sub-{participant}" if participant else "any participant"
    print(
        f"Wrote {out} ({out.stat().st_size / 1e6:.0f} MB), for visit {visit} of {recipient}. "
        "Send it, or put it on a web server for tablets. Import its results with `risklearn merge FILE`."
    )
