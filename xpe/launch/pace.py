"""How far a sweep has come, and how long the rest will take at the speed that its own runs have shown."""

from collections import defaultdict
from collections.abc import Sequence

from tqdm import tqdm

from xpe.runs.plan import Item
from xpe.runs.store import Store
from xpe.settings import Run


def pace(items: Sequence[Item], running: Sequence[Item], store: Store) -> str:
    done, left = 0, {}
    timed: dict[tuple[object, ...], list[tuple[float, float]]] = defaultdict(list)  # shares of a run, and their seconds
    for i, item in enumerate(items):
        run = item.run
        steps = 0 if run.arm.departure.fit else run.recipe.steps
        record = store.record(run) if item.finished(store) else None
        said = None if record or not item.ready else store.progress(run)
        share = 1.0 if record else said.step / run.recipe.steps if said else 0.0
        done, left[i] = done + round(share * steps), (1 - share, steps)
        if seen := record if record and not record.diverged else said:
            timed[_kind(run)].append((share, seen.seconds))
            timed[_kind(run)[:-1]].append((share * run.relative_cost, seen.seconds))
    text = f"{done:,} of {sum(steps for _, steps in left.values()):,} steps done"
    seconds, untimed = 0.0, 0
    for i, item in enumerate(items):
        own, like = timed[_kind(item.run)], timed[_kind(item.run)[:-1]]
        if left[i][0] and like:
            shares, spent = map(sum, zip(*own or like, strict=True))
            seconds += left[i][0] * spent / shares * (1 if own else item.run.relative_cost)
        untimed += bool(left[i][0] and not like)
    if not seconds:
        return f"{text}; no speed has been measured yet, to give the time left."
    workers = len({said.worker for item in running if (said := store.progress(item.run))}) or 1
    text += f"; about {tqdm.format_interval(seconds / workers)} left with {workers} worker{'s' * (workers > 1)}"
    return text + (f", without {untimed} runs of a kind that has not been timed." if untimed else ".")


def _kind(run: Run) -> tuple[object, ...]:
    return run.task, run.backbone, run.recipe, run.arm.control
