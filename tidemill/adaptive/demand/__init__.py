"""From the unfinished graph to the workers that it calls for."""
