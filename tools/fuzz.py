"""Coverage-guided fuzzing of a reader, with atheris: ``fuzz.py READER [libFuzzer's options]``.

A reader may refuse its input with its own error. Anything else that it raises is a finding.
"""

import contextlib
import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tidemill", "yaml"]):
    from tidemill.cli.config import command as show_settings
    from tidemill.config import entries
    from tidemill.config.errors import ConfigError
    from tidemill.config.settings import load
    from tidemill.model.errors import ProtocolError
    from tidemill.model.price_files import PriceFileError, read_prices
    from tidemill.protocol.wire.framing import FrameDecoder, encode_frame, new_packer
    from tidemill.workflows.swf import read_job_log
    from tidemill.workflows.wfformat import WorkflowError, read_workflow

TASKS = [
    {"id": "a", "name": "a_1", "parents": [], "children": ["b"], "outputFiles": ["f"]},
    {"id": "b", "parents": ["a"], "inputFiles": ["f"]},
]
FILES = [{"id": "f", "sizeInBytes": 10}]
TIMES = [
    {"id": "a", "runtimeInSeconds": 1.5, "command": {"program": "x"}},
    {"id": "b", "runtimeInSeconds": "2"},
]
TRACE = {
    "schemaVersion": "1.5",
    "workflow": {"specification": {"tasks": TASKS, "files": FILES}, "execution": {"tasks": TIMES}},
}
SETTINGS = b"""distributed:
  adaptive: {minimum: 1, interval: 1h30m, maximum: .inf}
  worker: &w {memory: {target: 60%}, resources: {GPU: 2, disk: 4 GiB}, mpi-launcher: srun}
scheduler.default-task-durations: {a: 12:00:00, b: !!float 1e3}
dashboard: {link: "{host}:{port}"}
jobqueue:
  slurm: {<<: *w, extra: [a, 2001-01-01], walltime: 0-2:00:00}
"""


def frames(path, data):
    decoder, cut = FrameDecoder(), len(data) // 3
    with contextlib.suppress(ProtocolError):
        decoder.feed(data[:cut])
        decoder.feed(data[cut:])


def config(path, data):
    os.environ["TIDEMILL_CONFIG"] = str(path)
    with (
        contextlib.suppress(ConfigError),
        open(os.devnull, "w") as nowhere,
        contextlib.redirect_stdout(nowhere),
        contextlib.redirect_stderr(nowhere),
    ):
        load()
        show_settings.main(["--json"], standalone_mode=False)


def wfformat(path, data):
    with contextlib.suppress(WorkflowError):
        read_workflow(path)
        read_workflow(path, with_files=True)


def prices(path, data):
    with contextlib.suppress(PriceFileError):
        read_prices(path).per_kwh("a")


def swf(path, data):
    with contextlib.suppress(WorkflowError):
        read_job_log(path, first=1)


SEEDS = {
    frames: encode_frame(new_packer(), [("submit", b"a", {"k": (1, 2.5, None)}), ("é",)]) * 2,
    config: SETTINGS,
    wfformat: json.dumps(TRACE).encode(),
    prices: b"start_utc,a,b\n2024-07-01T00:00:00Z,1.5,2\n2024-07-01T01:00:00Z,-3,4\n",
    swf: b"; Version: 2.2\n1 500 -1 100 4 -1 -1 4 -1 -1 1 7 1 2 -1 -1 -1 -1\n",
}


def main(name, *options):
    (reader,) = (each for each in SEEDS if each.__name__ == name)
    warnings.simplefilter("ignore")
    entries.nearest_key = str  # Guessing what was meant would take nine tenths of the time.
    with tempfile.TemporaryDirectory() as folder:
        corpus, path = Path(folder, "corpus"), Path(folder, "input.yaml")
        corpus.mkdir()
        (corpus / "seed").write_bytes(SEEDS[reader])

        def try_one(data):
            path.unlink(missing_ok=True)
            path.write_bytes(data)
            reader(path, data)

        atheris.Setup([sys.argv[0], *options, str(corpus)], try_one)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
