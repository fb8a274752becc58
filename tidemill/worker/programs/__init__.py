"""Commands, staged files and MPI ranks. Runs in a worker's process or its sidecar."""
