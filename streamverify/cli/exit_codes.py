"""Exit codes. Scripts grant access on 0, so only a verdict may produce 0, 1 or 3."""

from typing import Any, NoReturn

from typer import Exit
from typer.core import TyperCommand

from streamverify.errors import StreamVerifyError
from streamverify.events import Decision

EXIT_CODES = {"accept": 0, "reject": 1, "undecided": 3}
EXIT_ERROR = 2
EXIT_INTERRUPTED = 130
EXIT_TERMINATED = 143


class VerdictExit(SystemExit):
    """Distinguishes a verdict's exit code from the same number raised by a library."""


class VerdictCommand(TyperCommand):
    """A command that can exit with 0 only through `exit_with_verdict`, or on a lone `--help`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        argument_count = len(args)
        try:
            return super().parse_args(ctx, args)
        except Exit:  # the help option, which a script may have received as a speaker's name
            if argument_count > 1:
                raise StreamVerifyError(
                    f"{self.name} got a help option among its arguments; put -- before a name or "
                    "path that starts with a hyphen"
                ) from None
            raise

    def invoke(self, ctx: Any) -> None:
        try:
            super().invoke(ctx)
        except VerdictExit:
            raise
        except (Exit, SystemExit) as request:
            code = request.exit_code if isinstance(request, Exit) else request.code
            if code:  # main() replaces 1 and 3
                raise
        if not ctx.params.get("continuous"):
            raise StreamVerifyError(f"{self.name} ended without a decision")


def exit_with_verdict(decision: Decision) -> NoReturn:
    raise VerdictExit(EXIT_CODES[decision.verdict])
