"""The error that rejects a reply."""

from crew.step.models import Gate, StepError

FORMAT_ADVICE = "Answer in the form asked for."


class ReplyError(StepError):
    """`cause` and `advice` are sent to the model on its next attempt."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(Gate.REPLY, cause, advice)


def validate_encodable(path: str, text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ReplyError(f"{path} holds half of a surrogate pair", "Write the character itself.") from None
    return text
