"""How Grid Engine is asked for a job."""

import math
import re
import shutil
from typing import Any

from tidemill.cluster.options.directives import DirectiveDialect, Verbatim
from tidemill.cluster.options.request import Expected, Request
from tidemill.cluster.options.values import as_clock, clock_seconds, text
from tidemill.model.arguments import warn

_GPUS = re.compile(r"(?:^|,)(?:n?gpus?|gpu_card|cuda)(?:=(\d+|true))?(?=,|$)", re.IGNORECASE)


class SGEDialect(DirectiveDialect):
    prefix = "#$"
    unquotable = r"""["'\\#]"""
    options = {"resource_spec": text}  # noqa: RUF012
    says_project = True

    def walltime(self, value: Any) -> str:
        if re.fullmatch(r"\d+:\d+", str(value).strip()):
            raise ValueError("Give hours, minutes and seconds, as in '01:30:00'.")
        return as_clock(value)

    def generated(self, request: Request) -> list[tuple[str, object]]:
        if found := re.search(r"[:,$]", request.log_directory):
            raise ValueError(
                f"Grid Engine would read the {found[0]!r} in {request.log_directory}. "
                "Give another log_directory."
            )
        if not re.fullmatch(r"[A-Za-z_][\w.+=~-]*", request.job_name, re.ASCII):
            raise ValueError(
                f"Grid Engine does not take the job_name {request.job_name!r}. Begin it with a "
                "letter, and use only letters, digits, - and _."
            )
        own, spec = self.asked_by_user(request), request.own["resource_spec"] or ""
        has_limit = "h_rt=" in " ".join([spec, *(value for _, value in own)])
        has_folder = bool({"-wd", "-cwd"} & dict(own).keys())
        return [
            ("-N ", request.job_name),
            ("-q ", request.queue),
            ("-P ", request.account),
            ("-l ", Verbatim(spec)),
            ("-l h_rt=", request.walltime or (not has_limit and "00:30:00")),
            ("-e ", request.log_directory and f"{request.log_directory}/"),
            ("-o ", request.log_directory and f"{request.log_directory}/"),
            ("-", not has_folder and "cwd"),
            ("-j ", "y"),
            (
                "-S ",
                _shell_of(request.shebang),
            ),  # By default it runs csh, whatever the script says.
        ]

    def expect(self, request: Request) -> Expected:
        request.require_one_node("Grid Engine")
        pairs = self.asked(request)
        resources = ",".join(value.replace(" ", ",") for flag, value in pairs if flag == "-l")
        slots = re.search(r" (\d+)", dict(pairs).get("-pe", ""))
        if request.cores > 1 and not (slots or request.own["resource_spec"] or request.directives):
            warn(
                f"Grid Engine gives a job one slot, whatever cores={request.cores} says. Ask for "
                f"them as your site does, such as job_extra_directives=['-pe smp {request.cores}']."
            )
        if request.job_mem is not None or request.job_cpu != request.cores:
            warn("job_cpu and job_mem have no effect on Grid Engine. Use resource_spec.")
        last_of_each = dict(re.findall(r"\b([hs]_rt)=([\d:]+)", resources))
        limits = map(clock_seconds, last_of_each.values())
        gpus = _GPUS.search(resources)
        return Expected(
            seconds=min(filter(None, limits), default=math.inf),
            gpus=(int(gpus[1]) if (gpus[1] or "").isdigit() else 1) if gpus else 0,
            cores=int(slots[1]) if slots else 0,
        )


def _shell_of(shebang: str) -> str:
    program, *arguments = shebang.removeprefix("#!").split() or ["/bin/bash"]
    if not (program.endswith("/env") and arguments):
        return program
    return shutil.which(arguments[0], path="/bin:/usr/bin") or "/bin/bash"
