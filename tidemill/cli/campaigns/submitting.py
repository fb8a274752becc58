"""``tidemill submit`` and ``run``"""

import itertools
import os
import pickle
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from xxhash import xxh3_64_hexdigest

from tidemill.campaign import task_files
from tidemill.campaign.folder import NotRunning
from tidemill.campaign.handle import Campaign
from tidemill.campaign.templates import CommandTemplate, Filled, Template, check_names
from tidemill.cli.campaigns import common, watching
from tidemill.cli.help_text import Command
from tidemill.cli.serving import one_line_errors
from tidemill.client.submission.commands import check_line, check_restart, name_of_program
from tidemill.client.submission.options import task_options
from tidemill.model.campaigns import UNFINISHED
from tidemill.model.commands import Command as Fields
from tidemill.model.files import location_of
from tidemill.model.resources import in_pool
from tidemill.model.wording import counted
from tidemill.protocol.connections.campaign import AddCommands, NewCommand, Selection
from tidemill.protocol.pickling import PROTOCOL
from tidemill.runtime.collector import collections_paused
from tidemill.worker.programs.programs import run_command
from tidemill.worker.shared.options import parse_resource_pairs

_SOURCES = ("array", "each_line", "csv", "commands")
_NEEDS = ("cores", "memory", "gpus", "ranks", "walltime")
_LONGEST_TEXT = 2000
_FAILURES_SHOWN = 10

_retries_option = click.option(
    "--retries",
    metavar="N",
    type=click.IntRange(0),
    help="How many more times to run a command that fails. By default it runs once.",
)


@click.command("submit", cls=Command)
@common.folder_argument
@click.argument("words", metavar="-- COMMAND", nargs=-1)
@click.option(
    "--array",
    metavar="RANGES",
    help="One task for each number, such as 1-300, 0-100:10 or 3,7. It takes the place of ``{}``.",
)
@click.option(
    "--each-line",
    metavar="FILE",
    help="One task for each line of this file. The line takes the place of ``{}``.",
)
@click.option(
    "--csv",
    metavar="FILE",
    help="One task for each row of this table. Its values take the places of ``{column}``.",
)
@click.option(
    "--commands",
    metavar="FILE",
    help="One task for each line of this file, which is a command for bash, in place of COMMAND.",
)
@click.option(
    "--name", metavar="NAME", help="What to call these tasks. By default, the program's name."
)
@click.option(
    "--after",
    metavar="TASK",
    multiple=True,
    help="The id, key or name of tasks that must succeed first. With a placeholder, as in "
    "``prepare-{}``, each task waits for its own. May be repeated.",
)
@_retries_option
@click.option("--priority", metavar="N", type=float, help="Tasks with a higher one start first.")
@click.option(
    "--cores", metavar="N", type=click.IntRange(1), help="The cores that each task needs."
)
@click.option("--memory", metavar="SIZE", help="The memory that each task needs, such as 8GB.")
@click.option("--gpus", metavar="N", help="The GPUs that each task needs.")
@click.option(
    "--ranks", metavar="N", type=click.IntRange(1), help="Launch it with this many MPI ranks."
)
@click.option(
    "--walltime", metavar="DURATION", help="The time after which a task is stopped, and fails."
)
@click.option(
    "--resources",
    metavar="PAIRS",
    multiple=True,
    help="What else each task needs, such as ``licences=1``. May be repeated.",
)
@click.option("--pool", metavar="NAME", help="The pool that must run the tasks.")
@click.option(
    "--env",
    metavar="NAME[=VALUE]",
    multiple=True,
    help="A variable to set. Without a value, it gets the one that it has here. May be repeated.",
)
@click.option(
    "--stdout", metavar="FILE", help="Where the output goes, in place of the campaign's logs."
)
@click.option("--stderr", metavar="FILE", help="The same for errors. Both may hold placeholders.")
@click.option(
    "--restartable",
    is_flag=True,
    help="The program saves its state when it is signalled, and goes on from there when it is "
    "started again. It then runs in job after job until it is done.",
)
@click.option("--signal", metavar="NAME", help="The signal that it gets then. By default, TERM.")
@click.option(
    "--notice",
    metavar="DURATION",
    help="How long before the end of a job it gets that. By default a tenth of the job, "
    "up to 5 minutes.",
)
@common.json_option
def submit(
    campaign: Campaign, words: Sequence[str], name: str | None, as_json: bool, **flags: Any
) -> None:
    """Add commands to a campaign.

    FOLDER is the campaign's. -- COMMAND is a program and its arguments, or one word in quotes that
    is a line for bash. It runs in the folder that you are in now. A value that takes the place of
    ``{}`` stays one word, whatever it holds. This returns once the tasks are safely on disk.

    Examples::

        tidemill submit camp --array 1-300 --retries 2 -- ./sim {}
        tidemill submit camp --csv cases.csv --cores 4 -- ./solve --mach {mach} {mesh}
        tidemill submit camp --after sim -- 'cat out/*.txt | sort > all.txt'
    """
    sources = [each for each in _SOURCES if flags[each] is not None]
    if len(sources) > 1 or bool(words) == (sources == ["commands"]):
        raise click.UsageError(
            "Give a COMMAND after --, with at most one of --array, --each-line and --csv. Or give "
            "--commands alone."
        )
    with one_line_errors(), collections_paused():
        campaign._folder.check()
        maker = _Maker(flags)
        if words:
            usual, commands = name_of_program(check_line(words)), _from_template(words, maker)
            usual = name_of_program(words[0]) if len(words) == 1 else usual
        else:
            lines = enumerate(task_files.read_commands(flags["commands"]), 1)
            usual, commands = (
                _name_of_file(flags["commands"]),
                maker.of_lines((str(n), e) for n, e in lines),
            )
        if name is not None and not re.fullmatch(r"(?!\d+(-\d+)?$)\w[\w.+-]{0,99}", name):
            raise ValueError(
                f"A name is one word of letters, digits and ._+-, and no number, not {name!r}."
            )
        added = campaign._ask(
            maker.request(name or usual, "extend" if name else "rename", commands)
        )
    first, count = added["first"], added["added"]
    ids = f"the id {first}" if count == 1 else f"the ids {first}-{first + count - 1}"
    text = f"Submitted {counted(count, 'task')} under the name {added['name']}, with {ids}."
    common.report(as_json, {"name": added["name"], "tasks": count, "first_id": first}, text)


@click.command("run", cls=Command)
@click.argument("file")
@click.option(
    "--folder",
    metavar="FOLDER",
    help="The campaign's folder. By default it is the file's name with ``.tidemill`` added.",
)
@_retries_option
@click.option(
    "--task-cores", metavar="N", type=click.IntRange(1), help="The cores that each command needs."
)
@click.option("--task-memory", metavar="SIZE", help="The memory that each command needs.")
@common.cluster_options
@common.json_option
def run(file: str, folder: str | None, cluster: str | None, as_json: bool, **flags: Any) -> None:
    """Run a file of commands, and wait for them.

    FILE is text with one command for bash on each line. This starts a campaign, submits them,
    shows a progress bar and stops the campaign. Run it again to carry on: lines that have
    succeeded are skipped, and the others run. Ctrl-C stops the work, and closing the terminal does
    not. The exit status is 1 if any command has failed.

    Examples::

        tidemill run commands.txt
        tidemill run commands.txt --cluster slurm --cores 8 --memory 24GB --maximum-jobs 10
    """
    if file == "-" and folder is None:
        raise click.UsageError("With commands on the standard input, give --folder.")
    campaign, name = Campaign(folder or f"{file}.tidemill"), _name_of_file(file)
    needs = {each: flags.pop(f"task_{each}") for each in ("cores", "memory")}
    with one_line_errors():
        maker = _Maker({**needs, "retries": flags.pop("retries")})
        lines = _by_content(task_files.read_commands(file), os.path.relpath(".", campaign.folder))
        request, ours = maker.request(name, "match", maker.of_lines(lines)), Selection(names=[name])
        try:
            _start_with(request, campaign, cluster, common.python_options(flags))
            counts = watching.wait_for(campaign, ours)
        except KeyboardInterrupt:
            if campaign._folder.exists():
                _stop_unless_shared(campaign, ours)
            raise
        _stop_unless_shared(campaign, ours)
        failed = campaign._tasks(ours._replace(states=["failed"]))
        report = list(map(watching.describe_task, itertools.islice(failed, _FAILURES_SHOWN)))
    if report:
        report.append(f"See why with: tidemill log {watching.as_typed(campaign)} ID")
    summary = f"Tasks: {common.describe_counts(counts)}"
    common.report(
        as_json, {"folder": str(campaign.folder), **counts}, "\n".join([summary, *report])
    )
    sys.exit(counts["finished"] < counts["total"])


def _start_with(
    request: AddCommands, campaign: Campaign, cluster: str | None, options: dict[str, Any]
) -> None:
    for is_last_try in (False, True):  # Another run may be just stopping it.
        for remark in campaign._start(cluster, options)[1]:
            common.say(remark, err=True)
        try:
            campaign._ask(request)
            return
        except NotRunning:
            if is_last_try:
                raise
        except ValueError:
            if not any(map(campaign._counts(Selection()).get, UNFINISHED)):
                campaign.stop()
            raise


def _stop_unless_shared(campaign: Campaign, ours: Selection) -> None:
    every, own = (campaign._counts(each) for each in (Selection(), ours))
    if all(every[state] == own[state] for state in UNFINISHED):
        campaign.stop()


class _Maker:
    """Turns the flags of a submission, and each task's values, into what the scheduler takes."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self.flags, get = flags, flags.get
        signal, notice = check_restart(bool(get("restartable")), get("signal"), get("notice"))
        needs: dict[str, Any] = parse_resource_pairs(",".join(get("resources", ()))) or {}
        needs |= {name: get(name) for name in _NEEDS if get(name) is not None}
        if str(get("memory")).isdigit():
            raise ValueError(f"Give the memory with a unit, as in {get('memory')}GB.")
        resources, asked = in_pool(needs, get("pool")), notice if signal else None
        self._options = task_options(
            get("priority"), get("retries"), resources, None, False, True, asked
        )
        self._common = Fields("", cwd=os.getcwd(), signal=signal, notice=notice)
        self._length = Fields._fields.index("notice" if signal else "cwd") + 1
        self._env_texts = dict(map(_variable, get("env", ())))
        self._log_texts = [get(each) and location_of(get(each)) for each in ("stdout", "stderr")]
        self.texts = [*self._env_texts.values(), *filter(None, self._log_texts), *get("after", ())]
        self._written: set[str] = set()
        self.use_names(())

    def use_names(self, names: Sequence[str]) -> set[str]:
        """Returns those that the flags have places for."""
        self._env = {name: Template(text, names) for name, text in self._env_texts.items()}
        self._logs = [Template(text, names) if text else None for text in self._log_texts]
        self._after = [Template(word, names) for word in self.flags.get("after", ())]
        templates = (*self._env.values(), *filter(None, self._logs), *self._after)
        return {name for each in templates for name in each.names}

    def command(self, suffix: str, filled: Filled, values: Mapping[str, str]) -> NewCommand:
        env = {**{name: each.fill(values) for name, each in self._env.items()}, **filled.variables}
        stdout, stderr = (each.fill(values) if each else None for each in self._logs)
        for log in {stdout, stderr}:
            if log in self._written:
                raise ValueError(
                    f"Several tasks would write over {log}. Put a placeholder in it that tells "
                    "them apart."
                )
            if log and not log.startswith("/dev/"):
                self._written.add(log)
        fields = (filled.line, {}, {}, stdout, stderr, env, *self._common[6 : self._length])
        after = [each.fill(values) for each in self._after if each.names]
        return suffix, filled.text[:_LONGEST_TEXT], pickle.dumps((fields, None), PROTOCOL), after

    def of_lines(self, lines: Iterable[tuple[str, str]]) -> list[NewCommand]:
        self.use_names([""])
        return [
            self.command(suffix, Filled(line, {}, line), {"": suffix}) for suffix, line in lines
        ]

    def request(self, name: str, if_named: str, commands: list[NewCommand]) -> AddCommands:
        after = [each.texts[0] for each in self._after if not each.names]
        return AddCommands(
            name, if_named, pickle.dumps(run_command), self._options, after, commands
        )


def _from_template(words: Sequence[str], maker: _Maker) -> list[NewCommand]:
    flags, names = maker.flags, [""]
    rows: Iterable[tuple[object, Mapping[str, str]]]
    if flags["array"] is not None:
        rows = ((number, {"": number}) for number in task_files.parse_array(flags["array"]))
    elif flags["each_line"] is not None:
        rows = enumerate(({"": value} for value in task_files.read_values(flags["each_line"])), 1)
    elif flags["csv"] is not None:
        table = task_files.read_table(flags["csv"], [*words, *maker.texts])
        check_names([*words, *maker.texts], table.columns, flags["csv"])
        names, rows = list(table.columns), enumerate(table.rows, 1)
    else:
        names, rows = [], [(1, {})]
    template = CommandTemplate(words, names)
    if not template.names | maker.use_names(names) and (flags["each_line"] or flags["csv"]):
        raise ValueError(f"The command uses nothing from the file. Put {{{names[0]}}} in it.")
    return [maker.command(str(suffix), template.fill(values), values) for suffix, values in rows]


def _by_content(lines: Iterable[str], where: str) -> Iterator[tuple[str, str]]:
    """So that a line is known again after others have been added or moved, but not elsewhere."""
    seen = Counter[str]()
    for line in lines:
        seen[line] += 1
        yield xxh3_64_hexdigest(f"{where!a} {seen[line]} {line}".encode()), line


def _name_of_file(path: str) -> str:
    name = re.sub(r"[^\w.+]", "_", Path(path).stem)[:50]
    return name if re.search(r"[^\W\d_]", name) else "commands"


def _variable(pair: str) -> tuple[str, str]:
    name, has_value, value = pair.partition("=")
    if not name or not (has_value or name in os.environ):
        raise ValueError(f"--env {pair}: no such variable is set here. Write NAME=VALUE.")
    return name, value if has_value else os.environ[name].replace("{}", "{{}}")
