"""A ``Data`` subclass. It has its own module so that PyTorch is imported lazily."""

from typing import Any

from torch_geometric.data import Data


class TreeData(Data):
    """A tree whose halo columns, the keys of ``units``, are never offset by batching.

    ``Data`` offsets every attribute whose name contains ``index`` or ``batch``, or is ``face``.
    """

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        return 0 if key in self.units else super().__inc__(key, value, *args, **kwargs)
