"""A live workbench for graph neural networks on merger trees and on fiber assignment."""

import warnings

import lazy_loader

# PyTorch Geometric emits this on import, for layers that galviz does not use.
warnings.filterwarnings("ignore", "`torch.jit.script` is not supported", FutureWarning)

# The names are those of __init__.pyi. Each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
