"""The two commands, parsed or run in this process, which saves an import of torch each time."""

import sys
import warnings

import pytest
from typer.main import get_command

import shardwriter.cli.commands
import stream.cli
from shardwriter.common.command import run

APPS = {"shardwriter": shardwriter.cli.commands.app, "shardstream": stream.cli.app}


def subcommands(name):
    return get_command(APPS[name]).commands


def parse(words):
    """The arguments that the subcommand would get. A line that the command would refuse raises."""
    name, subcommand, *arguments = words
    return subcommands(name)[subcommand].make_context(subcommand, arguments).params


def exit_status(words):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:  # noqa: PT012
        patch.setattr(sys, "argv", list(words))
        patch.setattr(warnings, "formatwarning", warnings.formatwarning)
        run(APPS[words[0]], words[0])
    return ended.value.code or 0
