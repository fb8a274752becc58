"""Starting a job's command on each of its nodes, through a launcher that passes little on."""

import shlex
from pathlib import Path

from tidemill.runtime.devices import DEVICE_VARIABLES

_OF_ONE_NODE = " ".join(("TMPDIR", "HOSTNAME", *DEVICE_VARIABLES))
# The variables go through a private file, since anyone on a node can read a command line. Those
# that the batch system sets on a node hold there. A launcher may start several copies on a node,
# and numbers them in its own way, so the copies settle both among themselves.
_SCRIPT = rf"""launcher=$1; shift
folder=$(mktemp -d "${{0%/*}}/nodes.XXXXXX") || exit
{{
    (unset "${{!PBS_@}}" "${{!LSB_@}}" "${{!LS_@}}" {_OF_ONE_NODE}; export -p)
    for name in "${{!PBS_@}}" "${{!LSB_@}}"; do
        printf 'export %s=${{%s-%q}}\n' "$name" "$name" "${{!name}}"
    done
    printf 'cd %q\n' "$PWD"
    echo 'mkdir "${{0%/*}}/on.$(uname -n)" 2>/dev/null || exit 0'
    echo 'for rank in {{0..99999}}; do mkdir "${{0%/*}}/$rank" 2>/dev/null && break; done'
    echo "exec /usr/bin/env $(printf '%q ' "$@") --rank \$rank"
}} >"$folder/start"
eval "exec $launcher" /bin/bash '"$folder/start"'
"""


def on_each_node(folder: Path, launcher: str, command: str) -> str:
    """Both are shell text. ``folder`` is the run's own, which the nodes share."""
    if not (script := folder / "each-node.sh").exists():
        script.write_text(_SCRIPT)
    return f"/bin/bash {shlex.quote(str(script))} {shlex.quote(launcher)} {command}"
