"""Run the `windy-grid` command in the test's process."""

import io
import json
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

import pytest

from windy_agents.__main__ import main


class CommandResult(NamedTuple):
    stdout: str
    stderr: str
    exit_code: int | str  # the message, for an error that `main` reports


def call_command(line, stdin=""):
    with (
        mock.patch.multiple(sys, argv=["windy-grid", *shlex.split(line)], stdin=io.StringIO(stdin)),
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    return CommandResult(stdout.getvalue(), stderr.getvalue(), exit_info.value.code)


def run_command(line, stdin=""):
    """Return stdout, parsed as strict JSON with --json. Raise RuntimeError with the message if the command fails."""
    stdout, stderr, exit_code = call_command(line, stdin)
    if exit_code:
        raise RuntimeError(f"{exit_code} {stderr}")
    return json.loads(stdout, parse_constant=pytest.fail) if "--json" in line else stdout
