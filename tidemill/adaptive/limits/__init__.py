"""What caps a pool's size: bounds, a budget, the machine."""
