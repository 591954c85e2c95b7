"""SQS's errors."""

from trunkline.errors import TrunklineError

# The JSON protocol names an error by its shape, and the query protocol by an older code.
_PREFIXED = {
    "BatchEntryIdsNotDistinct",
    "BatchRequestTooLong",
    "EmptyBatchRequest",
    "InvalidBatchEntryId",
    "MessageNotInflight",
    "TooManyEntriesInBatchRequest",
    "UnsupportedOperation",
}
_QUERY_CODES = {
    "QueueDoesNotExist": "AWS.SimpleQueueService.NonExistentQueue",
    "QueueNameExists": "QueueAlreadyExists",
    **{name: f"AWS.SimpleQueueService.{name}" for name in _PREFIXED},
}
_STATUSES = {
    "AccessDenied": 403,
    "InvalidClientTokenId": 403,
    "MissingAuthenticationToken": 403,
    "SignatureDoesNotMatch": 403,
    "ReceiptHandleIsInvalid": 404,
    "ResourceNotFoundException": 404,
    "RequestEntityTooLarge": 413,
    "InternalFailure": 500,
    "ServiceUnavailable": 503,
}


class SqsError(TrunklineError):
    """What a request, or one entry of a batch, is answered with."""

    def __init__(self, name: str, message: str) -> None:
        # A message may quote the request, so it is cut short and made fit for XML.
        self.message = message[:500].encode("unicode_escape").decode()
        super().__init__(self.message)
        self.name = name
        self.code = _QUERY_CODES.get(name, name)
        self.status = _STATUSES.get(name, 400)
        self.fault = "Sender" if self.status < 500 else "Receiver"


def invalid(message: str) -> SqsError:
    return SqsError("InvalidParameterValue", message)


def missing(parameter: str) -> SqsError:
    return SqsError("MissingParameter", f"The request must contain the parameter {parameter}.")


def no_such_queue() -> SqsError:
    return SqsError("QueueDoesNotExist", "The specified queue does not exist.")


def check_range(parameter: str, value: int | None, low: int, high: int) -> None:
    if value is not None and not low <= value <= high:
        raise invalid(f"{parameter} must be from {low} to {high}.")
