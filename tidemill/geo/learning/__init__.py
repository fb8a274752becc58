"""ECMWS's learned embeddings and policy, as its planner uses them."""
