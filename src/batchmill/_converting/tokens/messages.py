"""Chats as files hold them, turned into the messages that templates expect."""

from __future__ import annotations

import json
import math
from contextlib import suppress
from typing import Any, TypeAlias

from ..rows import BadRowError

Message: TypeAlias = dict[str, Any]

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_ROLES = {  # ShareGPT's names, and those of a few other collections
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "model": "assistant",
    "bot": "assistant",
    "observation": "tool",
    "function_response": "tool",
    "function": "tool",
}
_KNOWN_ROLES = ("system", "developer", "user", "assistant", "tool", "ipython", "function_call")


def parsed(cell: Any, what: str) -> Any:
    """Tables often hold a list or an object as JSON text."""
    try:
        return json.loads(cell) if isinstance(cell, str) else cell
    except (ValueError, RecursionError):
        raise BadRowError(f"{what} is neither a list nor JSON: {cell!r:.60}") from None


def _is_missing(value: Any) -> bool:
    """pandas writes NaN for a missing value of any type."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def tidied(cell: Any) -> Any:
    """None for a missing value, and a list for messages that a table holds as JSON text."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            turns = json.loads(cell)
            if turns and all(isinstance(turn, dict) and turn.keys() & {"role", "from"} for turn in turns):
                return turns
    return None if _is_missing(cell) else cell


def messages_of(cell: Any, role: str | None) -> list[Message]:
    """The messages in a cell. Text is one message with that `role` or, if there is none, a chat as JSON."""
    if role is not None and not isinstance(cell, (list, dict)):
        return [{"role": role, "content": _content(cell)}]
    if isinstance(cell, str) and not cell.lstrip().startswith(("[", "{")):
        raise BadRowError(
            "it is text, and not a list of messages. If it is the answer, name its question with --prompt"
        )
    turns = parsed(cell, "the chat") or []
    return [_message(turn) for turn in (turns if isinstance(turns, list) else [turns])]


def _message(turn: Any) -> Message:
    if not isinstance(turn, dict):
        raise BadRowError(f"a message is an object with a role and content, but here is {turn!r:.60}")
    message = {key: value for key, value in turn.items() if not _is_missing(value)}
    role = str(message.pop("role", None) or message.pop("from", "")).lower()
    if not role or not turn.keys() & {"content", "value", "tool_calls"}:
        raise BadRowError(f"a message needs 'role' and 'content', or 'from' and 'value', but has {list(turn)!r:.60}")
    if (role := _ROLES.get(role, role)) not in _KNOWN_ROLES:
        raise BadRowError(f"a message has the role {role!r:.60}, which is none of {', '.join(_KNOWN_ROLES[:-1])}")
    content = message.pop("content") if "content" in message else message.pop("value", "")
    if role == "function_call":
        calls = parsed(content, "a function call")
        calls = [{"type": "function", "function": call} for call in (calls if isinstance(calls, list) else [calls])]
        return {"role": "assistant", "content": "", "tool_calls": calls}
    if "tool_calls" in message and (calls := parsed(message.pop("tool_calls"), "'tool_calls'")):
        message["tool_calls"] = calls
    if (reasoning := next((message[key] for key in REASONING_KEYS if key in message), None)) is not None:
        message = {"thinking": reasoning, **message, "reasoning_content": reasoning}  # Templates differ in the name.
    is_result = role in ("tool", "ipython") and not isinstance(content, str)
    return {"role": role, "content": content if is_result else _content(content), **message}


def _content(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in value):
        return "".join(part["text"] for part in value)
    if isinstance(value, (list, dict, bytes)):
        raise BadRowError(f"a message's content must be text, not {value!r:.60}")
    return "" if value is None else str(value)


def called_function(message: Message) -> str | None:
    """The name of the first tool that a message calls."""
    if "tool_calls" not in message:
        return None
    try:
        call = message["tool_calls"][0]
        return str(call.get("function", call)["name"])
    except (LookupError, AttributeError, TypeError):
        raise BadRowError(f"'tool_calls' must list calls with a name, but is {message['tool_calls']!r:.60}") from None


def calls_with_text_arguments(messages: list[Message]) -> list[dict[str, Any]]:
    """OpenAI's format holds a call's arguments as JSON text, where most templates expect an object."""
    lists = (message["tool_calls"] for message in messages if isinstance(message.get("tool_calls"), list))
    calls = (call.get("function", call) for own in lists for call in own if isinstance(call, dict))
    return [call for call in calls if isinstance(call, dict) and isinstance(call.get("arguments"), str)]
