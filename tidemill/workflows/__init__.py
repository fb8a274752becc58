"""Reading and replaying recorded workflows."""
