"""Split work into batches of bounded size, and process them."""

from collections.abc import Callable, Iterable, Iterator


def split_batches[Item](items: Iterable[Item], get_size: Callable[[Item], int], size: int) -> Iterator[list[Item]]:
    """Yield lists of consecutive items. A list ends once the sizes of its items reach `size`."""
    batch: list[Item] = []
    batch_size = 0
    for item in items:
        batch.append(item)
        batch_size += get_size(item)
        if batch_size >= size:
            yield batch
            batch, batch_size = [], 0
    if batch:
        yield batch


def map_batches[Item, Result](
    function: Callable[[Item], Result], jobs: Iterable[Item], *, parallel: bool
) -> Iterator[Result]:
    """Return `map(function, jobs)`, computed in worker processes if `parallel` is true."""
    if not parallel:
        return map(function, jobs)
    from error_ledger.utils.process_pool import map_in_processes  # noqa: PLC0415

    return map_in_processes(function, jobs)
