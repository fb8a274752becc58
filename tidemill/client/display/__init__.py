"""How a notebook or a terminal shows clients and futures."""
