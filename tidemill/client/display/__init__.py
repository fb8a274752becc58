"""Progress bars, in a notebook or a terminal."""
