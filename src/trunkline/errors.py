"""The errors that Trunkline raises, and the SQLSTATE that stands for each."""


class TrunklineError(Exception):
    """The base of every error that Trunkline raises."""


class QueueNotFound(TrunklineError, LookupError):
    """No queue has that name."""


class NoQueueBound(TrunklineError, LookupError):
    """No queue is bound to the topic, so a message published to it would be lost."""


class InvalidArgument(TrunklineError, ValueError):
    """An argument is missing, negative or out of its range."""


class InvalidBody(TrunklineError, ValueError):
    """A body is not JSON, or not of the queue's type."""


class BodyTooLarge(TrunklineError, ValueError):
    """A body or its headers are past the size limit."""


class BatchTooLarge(TrunklineError, ValueError):
    """A call names more messages, or more bytes, than one call may."""


class PermissionDenied(TrunklineError):
    """The role lacks the right that the call needs."""


class LeaseLost(TrunklineError):
    """The receipt is stale: the message was settled, removed or received again."""


class SchemaMissing(TrunklineError):
    """The database has no Trunkline schema."""


class SchemaMismatch(TrunklineError):
    """The database's schema version is not the one that this package speaks."""


BY_SQLSTATE: dict[str, type[TrunklineError]] = {
    "42501": PermissionDenied,
    "TL001": QueueNotFound,
    "TL002": InvalidArgument,
    "TL003": InvalidBody,
    "TL004": BodyTooLarge,
    "TL005": BatchTooLarge,
    "TL006": SchemaMismatch,
    "TL007": NoQueueBound,
}


def chain_of(error: BaseException) -> list[BaseException]:
    """The error, and then all that led to it or are grouped in it."""
    chain = [error]
    for link in chain:
        grouped = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        for other in (link.__cause__, link.__context__, *grouped):
            if other is not None and len(chain) < 100 and not any(other is e for e in chain):
                chain.append(other)
    return chain
