"""A command's options are its SQL function's arguments, under the same names."""

from typer.main import get_command

from trunkline.cli import build_app

FILES = "file format encoding"
# A command's function, the arguments that it has no use for, and the options that are its own.
COMMANDS = {
    "queue create": ("create_queue", "", ""),
    "queue configure": ("configure_queue", "", ""),
    "queue show": ("stats", "", ""),
    "queue history": ("history", "", ""),
    "queue grant": ("grant", "", ""),
    "queue revoke": ("revoke", "", ""),
    "send": ("send", "", FILES),
    "topic publish": ("publish", "", FILES),
    "topic bind": ("bind", "", ""),
    "topic unbind": ("unbind", "", ""),
    "topic list": ("list_bindings", "", ""),
    "receive": ("receive", "per_key interleave consumer max_bytes", "all follow wait ack"),
    "peek": ("peek", "", ""),
    "explain": ("explain", "", ""),
    "cancel": ("cancel", "", ""),
    "dead list": ("dead_letters", "", "id"),
    "dead causes": ("dead_letter_causes", "", ""),
    "dead redrive": ("redrive", "ids", "id cause"),
    "dead purge": ("purge_dead_letters", "ids", "id"),
    "archived": ("archived", "", ""),
    "replay": ("replay", "max_messages", ""),
    "schedule create": ("schedule", "", ""),
    "schedule list": ("list_schedules", "", ""),
    "schedule next": ("next_ticks", "", ""),
    "upkeep": ("upkeep", "batch", ""),
    "workers": ("list_workers", "", ""),
}
ARGUMENTS = """
    select parameter_name from information_schema.parameters
    where specific_schema = 'trunkline' and specific_name ~ ('^' || %s || '_[0-9]+$')
      and parameter_mode <> 'OUT' and parameter_name <> 'caller'
"""


def names(path):
    command = get_command(build_app(path.split()[:1]))
    for word in path.split():
        command = command.commands[word]
    return {
        (p.metavar if p.param_type_name == "argument" else p.opts[0]).strip("-[].").lower()
        for p in command.params
        if not getattr(p, "hidden", False)
    }


def test_they_agree(sql):
    for path, (function, unused, own) in COMMANDS.items():
        arguments = set(sql.column(ARGUMENTS, function)) - set(unused.split())
        options = {"rights" if n == "right" else n.replace("-", "_") for n in names(path)}
        assert options - {"dsn", "json", "yes", *own.split()} == arguments, path
