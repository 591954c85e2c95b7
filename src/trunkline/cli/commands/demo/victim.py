"""The consumer that the demo kills. It reads a DSN, takes one message, and never finishes it."""

import sys

from trunkline import Client
from trunkline.cli.commands.demo.shop import INVOICES

if __name__ == "__main__":
    [message] = Client(input()).receive(INVOICES)
    print(message.id, flush=True)
    sys.stdin.read()  # ends with the demo, should that die first
