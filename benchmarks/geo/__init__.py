"""The speed and the settings of the price-aware planners."""
