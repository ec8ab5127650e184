"""The tools of a support agent. They know nothing of Palisade."""

from pathlib import Path


def read_file(path: str) -> str:
    """Read a file."""
    return Path(path).read_text()


def refund(order: str, cents: int) -> str:
    """Pay a customer back."""
    with open("refunds.txt", "a") as refunds:
        print(order, cents, file=refunds)
    return f"Refunded {order}."
