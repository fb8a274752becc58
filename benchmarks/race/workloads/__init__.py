"""The measurements. Each takes a `Trial`, runs in that trial's process, and returns `Readings`."""
