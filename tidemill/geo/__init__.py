"""Planning many workflows over data centres, for their deadlines and the lowest bill."""
