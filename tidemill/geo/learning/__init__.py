"""ECMWS's embeddings and policy. Only training needs torch."""
