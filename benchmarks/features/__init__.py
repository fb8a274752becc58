"""What one feature costs, beside the usual tool for its job or beside doing without it."""
