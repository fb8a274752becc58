"""From a call to the message that submits it."""
