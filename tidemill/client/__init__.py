"""The client, its futures, and ways to wait for them."""
