"""`proflaunch status`: a running job's step, speed and findings so far."""

from proflaunch.cli.console import Terminal, say
from proflaunch.cli.output_files import OutputFiles
from proflaunch.cli.parser import Parser
from proflaunch.errors import ProflaunchError, printable
from proflaunch.flows.analyze.status import job_status
from proflaunch.reports.status import status_json, status_text
from proflaunch.runs.naming import latest_start
from proflaunch.storage.location import Location
from proflaunch.storage.retry import error_text

_EXAMPLES = """\
  proflaunch status profiles/long-run
  proflaunch status s3://bucket/profiles/long-run --json"""


def make_parser() -> Parser:
    parser = Parser("status", "Shows a running job's step, speed and findings so far, from any machine.", _EXAMPLES)
    parser.add_argument("run", nargs="?", metavar="RUN", help="the run folder, which the job names when it starts")
    parser.add_argument("--json", nargs="?", const="-", metavar="FILE", help="print it as JSON, or write that to FILE")
    return parser


def main(arguments: list[str]) -> int:
    parser = make_parser()
    parsed = parser.read(arguments)
    if parsed.run is None:  # as in `status --json RUN`
        if parsed.json in (None, "-"):
            parser.error("the following arguments are required: RUN")
        parsed.run, parsed.json = parsed.json, "-"
    outputs, run = OutputFiles({"--json": parsed.json}, [parsed.run]), Location.of(parsed.run)
    try:
        if (latest := latest_start(run)) != run:
            say(f"the job was requeued, and now uses {latest}")
        status = job_status(latest)
    except OSError as error:
        raise ProflaunchError(f"{run}: {error_text(error)}.") from error
    Terminal().warn(status.warnings)
    if parsed.json:
        outputs.write("--json", status_json(status))
    if not outputs.take_stdout:
        print(printable(status_text(status, str(latest))))
    return 0
