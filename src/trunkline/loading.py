"""Finding a program's Worker by its name."""

from importlib import import_module
from pathlib import Path

from trunkline.errors import InvalidArgument
from trunkline.worker import Worker


def load_worker(target: str) -> Worker:
    """An error in the module's own code keeps its traceback."""
    module_name, _, name = target.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), name)):
        raise InvalidArgument(
            f"Name the Worker as MODULE:APP, as in shop.jobs:app. Got {target!r}."
        )
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        hint = " Leave out the .py." if module_name.endswith(".py") else ""
        raise InvalidArgument(
            f"There is no module {module_name!r} in {Path.cwd()} or on Python's path.{hint}"
        ) from None

    app = getattr(module, name, None)
    if isinstance(app, Worker):
        return app
    problem = (
        f"{target} is of type {type(app).__name__}, and not a Worker."
        if hasattr(module, name)
        else f"Module {module_name!r} has no {name!r}."
    )
    others = [f"{module_name}:{n}" for n, v in vars(module).items() if isinstance(v, Worker)]
    raise InvalidArgument(f"{problem} Did you mean {' or '.join(others)}?" if others else problem)
