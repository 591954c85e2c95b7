"""The actions on message move tasks. The tasks themselves live and run in the database."""

from typing import Any
from uuid import UUID

from trunkline.sqs.actions.context import Context, Result, from_arn
from trunkline.sqs.protocol import shapes
from trunkline.sqs.protocol.errors import SqsError, check_range


def _handle(task: str, queue: str) -> str:
    return (UUID(task).bytes + queue.encode()).hex()


async def _call(context: Context, action: str, queue: str, request: Any) -> Any:
    try:
        return await context.call(action, queue, request)
    except SqsError as error:
        if error.name == "QueueDoesNotExist":
            raise SqsError("ResourceNotFoundException", error.message) from None
        raise


async def start_move(context: Context, request: shapes.StartMove) -> Result:
    queue, rate = from_arn(request.source_arn), request.max_number_of_messages_per_second
    check_range("MaxNumberOfMessagesPerSecond", rate, 1, 500)
    destination = from_arn(request.destination_arn) if request.destination_arn else None
    task = await _call(context, "start move", queue, {"destination": destination, "rate": rate})
    return {"TaskHandle": _handle(task, queue)}


async def cancel_move(context: Context, request: shapes.CancelMove) -> Result:
    try:
        handle = bytes.fromhex(request.task_handle)
        task, queue = UUID(bytes=handle[:16]), handle[16:].decode()
    except ValueError:
        raise SqsError("ResourceNotFoundException", "No running task has that handle.") from None
    return {"ApproximateNumberOfMessagesMoved": await _call(context, "cancel move", queue, task)}


async def list_moves(context: Context, request: shapes.ListMoves) -> Result:
    queue = from_arn(request.source_arn)
    check_range("MaxResults", request.max_results, 1, 10)
    results = []
    for task in await _call(context, "moves", queue, request.max_results or 1):
        entry = {
            "TaskHandle": _handle(task["id"], queue) if task["status"] == "RUNNING" else None,
            "Status": task["status"],
            "SourceArn": context.arn(queue),
            "DestinationArn": task["destination"] and context.arn(task["destination"]),
            "MaxNumberOfMessagesPerSecond": task["rate"],
            "ApproximateNumberOfMessagesMoved": task["moved"],
            "ApproximateNumberOfMessagesToMove": task["to_move"],
            "FailureReason": task["failure"],
            "StartedTimestamp": task["started"],
        }
        results.append({name: value for name, value in entry.items() if value is not None})
    return {"Results": results}
