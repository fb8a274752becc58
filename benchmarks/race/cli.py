"""Runs the race: progress on stderr, the report on stdout."""

import signal
import sys
import textwrap
from collections.abc import Sequence

from benchmarks.race.launcher import Launcher
from benchmarks.race.options import parse_options
from benchmarks.race.plan import PlannedTrial, plan_trials
from benchmarks.race.record import installed_version, write_record
from benchmarks.race.report import number, render_report
from benchmarks.race.results import Results, Sample
from benchmarks.race.rows import ROWS
from benchmarks.race.systems import SYSTEMS, System
from benchmarks.race.verdicts import passed
from benchmarks.support.namespace import isolation_prefix


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_options(arguments)
    prefix = isolation_prefix()
    systems = _permitted([SYSTEMS[name] for name in options.systems], isolated=prefix is not None)
    rows = [ROWS[name].scaled(options.scale) for name in options.only]
    if missing := [system.package for system in systems if installed_version(system) is None]:
        _say(f"Not installed: {', '.join(missing)}. Use `make bench`, or choose with --systems.")
        return 2
    if not systems or not (trials := plan_trials(rows, systems, options.runs)):
        _say("None of these systems takes part in these rows.")
        return 2

    # Unwinding ends the running trial's processes; dying on the spot would not.
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda received, _: sys.exit(128 + received))
    launcher = Launcher(prefix or [], options.time_limit)
    if "start-up" in options.only:
        _fill_file_caches(launcher, systems)
    results = Results(rows, systems, _run_all(launcher, trials))

    print(render_report(results))
    if options.scale != 1:
        print(f"\nSizes were multiplied by {options.scale:g}; the bars are meant for full size.")
    if options.json:
        write_record(results, prefix is not None, options.json)
    if options.plot:
        from benchmarks.race.plot import write_plot  # matplotlib is optional.

        write_plot(results, options.plot)
    return 0 if passed(results) else 1


def _permitted(systems: list[System], isolated: bool) -> list[System]:
    if isolated:
        return systems
    _say("No loopback-only network namespace can be made here: `unshare` is missing or refused.")
    for system in systems:
        if system.needs_isolation:
            _say(f"Leaving {system.title} out, and its bars, as it would use other addresses.")
    return [system for system in systems if not system.needs_isolation]


def _fill_file_caches(launcher: Launcher, systems: Sequence[System]) -> None:
    """Start each system unmeasured, so that no run pays for a cold disk or for compiling."""
    _say("Starting each system once, unmeasured.")
    for trial in plan_trials([ROWS["start-up"]], systems, runs=1):
        launcher.run(trial)


def _run_all(launcher: Launcher, trials: Sequence[PlannedTrial]) -> list[Sample]:
    samples = []
    for position, trial in enumerate(trials, start=1):
        for sample in launcher.run(trial):
            _say(f"[{position}/{len(trials)}] {_describe(sample)}")
            samples.append(sample)
    return samples


def _describe(sample: Sample) -> str:
    subject = f"{sample.row}, {sample.system} ({sample.variant})"
    if sample.value is None:
        return f"{subject} failed:\n{textwrap.indent(sample.error or '', '    ')}"
    return f"{subject}: {number(sample.value)} {ROWS[sample.row].unit}"


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
