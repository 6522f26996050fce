"""The subset of OpenAI's request and response schemas that this server parses or produces."""

from typing import Literal

from pydantic import BaseModel, Field

from crew.errors import CrewError
from crew.text import clip_middle

MAX_GOAL_CHARS = 100_000
MAX_HISTORY_CHARS = 4000  # the tool definitions need most of an intern's context window


class Model(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "localcrew"
    engines: dict[str, Literal["local", "paid"]] = {}


class Models(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class ChatMessage(BaseModel):
    role: str
    content: str | list[TextPart] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content)
        return self.content or ""


class StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    """Other fields, `tools` among them, are ignored."""

    model: str
    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    def build_goal(self) -> str:
        *earlier, last = self.messages
        if last.role != "user" or not last.text.strip():
            raise CrewError("The last message is not a non-empty user message.", "Put the goal in it.")
        if len(last.text) > MAX_GOAL_CHARS:
            remediation = "Save long text in the workspace and refer to it by path."
            raise CrewError(f"The goal is over the limit of {MAX_GOAL_CHARS:,} characters.", remediation)
        history = "\n".join(f"{message.role}: {message.text}" for message in earlier if message.text)
        history = clip_middle(history, MAX_HISTORY_CHARS, "\n…\n", head_fraction=0.25)
        return f"{last.text}\n\nEarlier in the conversation:\n{history}" if history else last.text


class AssistantMessage(BaseModel):
    role: Literal["assistant"] = "assistant"
    content: str


class Choice(BaseModel):
    index: int = 0
    message: AssistantMessage
    finish_reason: Literal["stop"] = "stop"


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class Completion(BaseModel):
    id: str
    object: Literal["chat.completion"] = "chat.completion"
    created: int
    model: str
    choices: list[Choice]
    usage: Usage
