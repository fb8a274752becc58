"""The digests of code and data from which keys are made."""
