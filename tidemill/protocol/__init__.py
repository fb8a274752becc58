"""How peers talk: framing, authentication, serialisation and bulk transfer."""

from tidemill.model.extras import check_dependencies

check_dependencies()  # Every client, scheduler and worker comes by here before it uses them.
