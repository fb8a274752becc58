"""Finding a peer, proving the secret to it, and exchanging framed messages."""
