"""The `fastequiv` command. Each subcommand lives in the module of its name, loaded on use."""

import gc
import sys
from importlib import import_module

import click

from fastequiv.checks import InputError
from fastequiv.version import __version__

COMMANDS = ("steps", "predict", "compare", "sweep", "tune", "fit", "sphere", "study", "info")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="fastequiv")
def fastequiv() -> None:
    """SGD took t0 steps to cut the loss to a fraction q. How many will another optimizer take,
    and can the usual conversion be trusted?"""


def main(arguments: list[str] | None = None) -> None:
    """Runs a command. Bad input ends in one line on standard error and exit status 2."""
    if arguments is None:
        # The process is ours. Collecting what it has imported would outlast a small question.
        gc.freeze()
    try:
        status = fastequiv.main(arguments, "fastequiv", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as request:
        click.echo(request.format_message())
        status = 0
    except click.ClickException as error:
        status = _fail(" ".join(error.format_message().split()), 2)
    except InputError as error:
        status = _fail(str(error), 2)
    except (OSError, MemoryError) as error:
        status = _fail(str(error) or "out of memory", 1)
    except click.Abort:
        status = _fail("interrupted", 130)
    sys.exit(status)


def _fail(message: str, status: int) -> int:
    click.echo(f"fastequiv: {message}", err=True)
    return status
