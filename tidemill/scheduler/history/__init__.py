"""What a scheduler remembers of its run, in bounded memory, for the dashboard and the report."""
