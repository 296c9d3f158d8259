"""The message-passing network on the complete fiber × class graph, and its training."""
