"""The networks, as ``torch.nn.Module``s. Their attribute names are keys in stored runs."""
