"""How peers talk: framing, authentication, serialisation and bulk transfer."""
