"""A campaign's kept tasks: their journal, and carrying on after the scheduler has died."""
