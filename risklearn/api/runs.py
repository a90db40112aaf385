"""The public name for running a task."""

from risklearn.commands.run import run_task
