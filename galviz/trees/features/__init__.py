"""The inputs of the networks: node features, tree edges and neighbor edges."""
