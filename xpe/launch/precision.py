"""Keep a table in one precision. It is no part of a run's id, so runs in another one would stand in unseen."""

from collections import Counter
from collections.abc import Sequence

from xpe.errors import UserError
from xpe.runs.plan import Item
from xpe.runs.store import CHECKPOINT, Store
from xpe.settings import PRECISIONS, Run


def precision_for(items: Sequence[Item], todo: Sequence[Item], asked: str, store: Store) -> str:
    """A named one must be that of the earlier runs. "auto" takes theirs if they share one, and else stays "auto"."""
    if asked == "auto":
        unfinished = {item.run.task for item in todo}
        begun = _count([item for item in items if item.run.task in unfinished], store).keys()
        return next((each for each in PRECISIONS if begun == {each}), asked)
    others = _count(items, store)
    del others[asked]
    if others:
        raise UserError(
            f"{others.total()} of these runs in {store.root} were trained in {' or '.join(others)}. "
            f"For {asked}, name another folder with --results; to use them, leave out --precision"
        )
    return asked


def _count(items: Sequence[Item], store: Store) -> Counter[str]:
    return Counter(filter(None, (_so_far(item.run, store) for item in items)))


def _so_far(run: Run, store: Store) -> str | None:
    if record := store.record(run):
        return record.precision
    if not (checkpoint := store.path(run.id, CHECKPOINT)).exists():
        return None
    from xpe.training.member import precision_of

    return precision_of(checkpoint)
