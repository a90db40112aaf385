"""`import risklearn`, and users' modules that shadow risklearn's top-level packages."""

import doctest
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import risklearn
from tools.eye_recordings import write_simulated_asc

LAUNCH_SCRIPT = Path(__file__).parents[2] / "launch.py"
FIT_SCRIPT = "import risklearn\nprint(len(risklearn.fit(risklearn.simulate('robot', 'fixed'), 'fixed')))\n"


def run_python(directory, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=directory, capture_output=True, text=True)


@pytest.fixture(scope="module")
def notebook_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("notebook")
    result = run_python(
        directory, "-m", "risklearn", "simulate", "robot", "--participants=2", "--data=simulated"
    )
    assert result.returncode == 0, result.stderr
    write_simulated_asc(min(directory.rglob("*_trials.csv")), directory / "recordings/eye.asc")
    return directory


def test_public_functions_have_inspectable_signatures():
    functions = filter(inspect.isfunction, (getattr(risklearn, name) for name in risklearn.__all__))
    assert all(inspect.signature(function).parameters for function in functions)


@pytest.mark.parametrize("name", ["risklearn", *risklearn.__all__])
def test_public_name_has_passing_doctest(name, notebook_directory, monkeypatch):
    monkeypatch.chdir(notebook_directory)
    docstring = (risklearn if name == "risklearn" else getattr(risklearn, name)).__doc__
    test = doctest.DocTestParser().get_doctest(docstring, {"risklearn": risklearn}, name, None, None)
    assert "Examples" in docstring
    assert doctest.DocTestRunner().run(test) == (0, len(test.examples))


def test_import_loads_no_heavy_library(tmp_path):
    heavy_modules = "{'numpy', 'pandas', 'psychopy', 'analysis'}"
    assert (
        run_python(tmp_path, "-c", f"import risklearn, sys; print({heavy_modules} & {{*sys.modules}})").stdout
        == "set()\n"
    )


def test_dir_lists_public_names():
    assert {"fit", "load_study", "Model", "InputError", "write_report"} <= set(dir(risklearn))


@pytest.mark.parametrize(
    ("name", "unneeded_module"), [("load_protocol", "numpy"), ("Model", "matplotlib"), ("fit", "matplotlib")]
)
def test_public_name_imports_no_unneeded_library(tmp_path, name, unneeded_module):
    code = f"import risklearn, sys; risklearn.{name}; print({unneeded_module!r} in sys.modules)"
    assert run_python(tmp_path, "-c", code).stdout == "False\n"


def test_commands_ignore_shadowing_modules_in_working_directory(tmp_path):
    for name in ("analysis.py", "params.py", "experiment.py", "stimuli/__init__.py", "numpy.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("raise SystemExit('the file of the user was run')")
    for program, arguments in (
        ([LAUNCH_SCRIPT], "simulate robot --participants 2 --set trials=20 --data data"),
        (["-m", "risklearn"], "fit data --model fixed --jobs 2 --out fits"),
        ([LAUNCH_SCRIPT.parent / "experiment" / "run_robot.py"], "--help"),
    ):
        result = run_python(tmp_path, *program, *arguments.split())
        assert result.returncode == 0, result.stderr
    assert (tmp_path / "fits" / "fits.csv").read_text().count("fixed") == 2


def test_import_succeeds_with_shadowing_script_and_plain_directories(tmp_path):
    for directory in ("stimuli", "params", "experiment"):
        (tmp_path / directory).mkdir()
    (tmp_path / "analysis.py").write_text(FIT_SCRIPT)
    result = run_python(tmp_path, "analysis.py")
    assert result.stdout == "1\n", result.stderr


@pytest.mark.parametrize(
    ("shadowing_file", "script"),
    [("analysis.py", FIT_SCRIPT), ("params.py", "import analysis.logs"), ("stimuli/__init__.py", FIT_SCRIPT)],
)
def test_import_with_shadowing_module_raises_and_names_it(tmp_path, shadowing_file, script):
    (tmp_path / shadowing_file).parent.mkdir(exist_ok=True)
    (tmp_path / shadowing_file).write_text("")
    (tmp_path / "script.py").write_text(script)
    last_line = run_python(tmp_path, "script.py").stderr.splitlines()[-1]
    assert last_line.startswith("ImportError: ")
    assert f"{Path(tmp_path.name, shadowing_file.split('/')[0])} shadows" in last_line
