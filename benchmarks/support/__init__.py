"""What benchmarks of several kinds need."""
