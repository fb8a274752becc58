"""A cluster on machines that the OpenSSH client reaches."""
