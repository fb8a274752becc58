"""Starting the ranks of a program or a function on the cores that it was given."""
