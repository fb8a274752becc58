"""Training ECMWS's embeddings and policy. Only this needs torch."""
