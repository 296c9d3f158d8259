"""Mapping functions over partitions that stay in the memory of their workers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, cast

from galviz.core.threads import get_thread_count


class PartitionExecutor(ExitStack):
    """Runs on Dask, or in this process for one partition or one local worker."""

    def __init__(self, partition_count: int, workers: int, scheduler: str) -> None:
        super().__init__()
        workers = min(workers or get_thread_count(), partition_count)
        self._client, self._partitions = None, list[Any]()
        if partition_count > 1 and (scheduler or workers > 1):
            from galviz.execution.dask_cluster import connect_client

            self._client = self.enter_context(connect_client(scheduler or None, workers))
            self._client.wait_for_workers(1 if scheduler else workers)

    def add_partition(self, partition: object) -> None:
        """Send a partition to the next worker, round-robin."""
        if self._client:
            addresses = sorted(self._client.nthreads())
            address = addresses[len(self._partitions) % len(addresses)]
            [partition] = self._client.scatter(
                [partition], workers=[address], direct=True, hash=False
            )
        self._partitions.append(partition)

    def map_partitions[Result](
        self, function: Callable[..., Result], tasks: Mapping[int, tuple[object, ...]]
    ) -> Iterator[dict[int, Result]]:
        """Call ``function(partition, *task)`` by partition index, and yield results as they end."""
        if not self._client:
            yield from (
                {index: function(self._partitions[index], *task)} for index, task in tasks.items()
            )
            return
        from galviz.execution.dask_cluster import map_tasks

        arguments = {index: (self._partitions[index], *task) for index, task in tasks.items()}
        for outcomes in map_tasks(self._client, function, arguments):
            for outcome in outcomes.values():
                if isinstance(outcome, Exception):
                    raise outcome
            yield cast(dict[int, Result], outcomes)
