"""What a supervisor's process and its workers' processes both use."""
