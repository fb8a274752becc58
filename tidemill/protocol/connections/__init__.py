"""What is said on each connection: a module for each, and a class for each message."""
