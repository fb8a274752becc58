"""What a worker does beside its tasks: plugins, uploads, settings and ``client.run``."""
