"""Where the user's code comes from: its modules, their sources and the installed packages."""
