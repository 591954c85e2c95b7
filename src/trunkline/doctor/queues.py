"""Checks of the queues: upkeep, consumers and dead letters."""

from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from shlex import quote

from trunkline.doctor.findings import Finding, Findings, Patient
from trunkline.humanize import age, count
from trunkline.records import DeadLetterCause, Overview

NO_RIGHTS = Finding(
    "unchecked",
    "This role may not monitor any queue.",
    "As the owner: trunkline queue grant QUEUE ROLE monitor",
)

_RECENT = timedelta(hours=1)
_GROWTH = 10  # dead letters in that time
_RUN_UPKEEP = (
    "Run a worker, which calls it every 5 seconds, or schedule `trunkline upkeep` with cron, or "
    "`select trunkline.upkeep()` with pg_cron."
)
_IS_OWNER = """
    select pg_has_role(tableowner, 'usage') from pg_tables
    where schemaname = 'trunkline' and tablename = 'installation'
"""

Check = Callable[[Patient], Findings]


def _argument(name: str) -> str:
    """A queue's name as a command's last argument."""
    return "-- " * name.startswith("-") + quote(name)


def _of_queues(healthy: str) -> Callable[[Check], Check]:
    """A check that says `healthy` if it finds nothing, and admits to the queues it cannot see."""

    def decorate(check: Check) -> Check:
        @wraps(check)
        def checked(patient: Patient) -> Findings:
            visible = len(patient.queues)
            [(is_owner,)] = patient.rows(_IS_OWNER)
            if not visible:
                yield Finding("ok", "There are no queues.") if is_owner else NO_RIGHTS
                return
            yield from list(check(patient)) or [Finding("ok", healthy)]
            if not is_owner:
                seen = count(visible, "queue")
                yield Finding("unchecked", f"Any beyond the {seen} that this role may monitor.")

        return checked

    return decorate


@_of_queues("Upkeep is not overdue.")
def upkeep(patient: Patient) -> Findings:
    last = max((queue.sampled_at for queue in patient.queues if queue.sampled_at), default=None)
    due_from = last or min(queue.created_at for queue in patient.client.list_queues())
    if (late := patient.since(due_from)) >= patient.patience:
        yield Finding(
            "problem",
            f"Upkeep {f'last ran {age(late)} ago' if last else 'has never run'}, so schedules, "
            "expiry, retention and statistics stand still.",
            _RUN_UPKEEP,
        )
    for schedule in patient.client.list_schedules():
        if schedule.error:
            yield Finding(
                "problem",
                f"The schedule {schedule.name} fails: {schedule.error}",
                "Mend the cause, or redefine it with `trunkline schedule create`.",
            )
        elif (late := patient.since(schedule.next_tick)) >= patient.patience:
            cause = f"The schedule {schedule.name} is {age(late)} late, and waits for upkeep."
            yield Finding("problem", cause, _RUN_UPKEEP)


@_of_queues("No ready message has waited for long.")
def consumers(patient: Patient) -> Findings:
    for queue in patient.queues:
        waited = _longest_wait(patient, queue)
        if waited is None or waited < patient.patience:
            continue
        name, argument = quote(queue.name), _argument(queue.name)
        backlog = (
            f"It has {'about ' * queue.estimated}{count(queue.ready, 'message')} ready, "
            f"the oldest for {age(waited)}."
        )
        if queue.paused:
            yield Finding(
                "warning", f"{name} is paused. {backlog}", f"trunkline queue resume {argument}"
            )
        elif not queue.has_consumer:
            yield Finding(
                "problem",
                f"{name} has no consumer. {backlog}",
                "Start a worker that handles it, as in `trunkline worker shop.jobs:app`. If one "
                "runs, check its log, its queue's name and its database.",
            )
        else:
            yield Finding(
                "warning",
                f"The consumers of {name} are behind. {backlog}",
                f"Add workers or concurrency. `trunkline queue show {argument}` has any limits.",
            )


def _longest_wait(patient: Patient, queue: Overview) -> timedelta | None:
    """With no consumer, the oldest message of a past reading has gone on waiting."""
    if queue.oldest_age is None or not queue.sampled_at or not queue.sampled or queue.has_consumer:
        return queue.oldest_age
    return queue.oldest_age + patient.since(queue.sampled_at)


@_of_queues("There are no dead letters.")
def dead_letters(patient: Patient) -> Findings:
    forwarded = {queue.dead_letter_queue: queue.name for queue in patient.client.list_queues()}
    for queue in patient.queues:
        if queue.dead:
            yield from _letters_of(patient, queue)
        if queue.ready and queue.name in forwarded:
            name = quote(queue.name)
            yield Finding(
                "warning",
                f"{name}, which gets the dead letters of {quote(forwarded[queue.name])}, has "
                f"{count(queue.ready, 'message')} ready.",
                f"Their headers say why they died: trunkline peek --json {_argument(queue.name)}",
            )


def _letters_of(patient: Patient, queue: Overview) -> Findings:
    causes = patient.client.dead_letter_causes(queue.name)
    if not causes:
        return
    name, argument = quote(queue.name), _argument(queue.name)
    recent = [cause for cause in causes if patient.since(cause.last_died_at) < _RECENT]
    newest = min(patient.since(cause.last_died_at) for cause in causes)
    growing = bool(recent) and _gained(patient, queue, recent) >= _GROWTH
    yield Finding(
        "problem" if growing else "warning",
        f"Dead letters {'are growing' if growing else 'are left'} in {name}: it has "
        f"{'about ' * queue.estimated}{queue.dead:,}, and the newest died {age(newest)} ago. "
        f"The commonest cause: {(recent or causes)[0].cause}",
        f"See them with `trunkline dead list {argument}`. Mend the cause, then "
        f"`trunkline dead redrive {argument}`, or give them up with "
        f"`trunkline dead purge {argument}`.",
    )


def _gained(patient: Patient, queue: Overview, recent: list[DeadLetterCause]) -> int:
    """How many died lately, at least. Without upkeep's samples, only the causes' times tell."""
    samples = patient.client.history(queue.name, span=_RECENT)
    return max(
        queue.dead - min((sample.dead for sample in samples), default=queue.dead),
        sum(c.letters if patient.since(c.first_died_at) < _RECENT else 1 for c in recent),
    )
