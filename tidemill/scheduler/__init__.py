"""The task graph and placement (no I/O), and the asyncio server around them."""
