"""What the daemon says of a call, and the errors that keep a tool from running."""

from dataclasses import dataclass
from typing import Any, Literal, Self


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """True if the call may go ahead."""

    allowed: bool
    """Go by this: an approval or monitor mode lets other verdicts than `allow` through."""
    verdict: Literal["allow", "ask", "deny"]
    mode: Literal["enforce", "monitor"]
    rules: tuple[str, ...]
    message: str
    """The refusal, for a model or a person. Empty if the call is allowed."""
    seq: int | None
    """Its record, and the number for `palisade approve`. `None` after a dry run."""
    warnings: tuple[str, ...]
    """Broken policy edits that the daemon did not take."""

    def __bool__(self) -> bool:
        return self.allowed

    @classmethod
    def _of(cls, answer: dict[str, Any]) -> Self:
        return cls(
            allowed=answer["allowed"] is True,
            verdict=answer["verdict"],
            mode=answer["mode"],
            rules=tuple(answer["rules"]),
            message=answer["message"],
            seq=answer["seq"],
            warnings=tuple(answer["warnings"]),
        )


class PalisadeError(Exception):
    """The tool did not run. Unless this is a `Refused`, no verdict could be had."""

    __module__ = "palisade"


class Refused(PalisadeError):
    """Policy denied the call, or it waits for approval."""

    __module__ = "palisade"

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict

    def __str__(self) -> str:
        return self.verdict.message
