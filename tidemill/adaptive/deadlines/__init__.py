"""Booking the tasks that have deadlines into pools and hours."""
