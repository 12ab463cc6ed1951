"""Chats as files hold them, turned into the messages that templates expect."""

from __future__ import annotations

import copy
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from ..rows import MEDIA_COLUMNS, BadRowError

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


class RefusedError(BadRowError):
    """The template raised an error."""


class Chat(NamedTuple):
    """All that a template is given."""

    messages: list[Message]
    tools: list[Any] | None
    documents: list[Any] | None
    variables: dict[str, Any]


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
    if isinstance(turn, str) and turn.startswith("{"):
        turn = parsed(turn, "a message")
    if not isinstance(turn, dict):
        raise BadRowError(f"a message is an object with a role and content, but here is {turn!r:.60}")
    message = {key: value for key, value in turn.items() if not _is_missing(value)}
    role = str(message.pop("role", None) or message.pop("from", "")).lower()
    if not role or not turn.keys() & {"content", "value", "tool_calls", "function_call"}:
        raise BadRowError(f"a message needs 'role' and 'content', or 'from' and 'value', but has {list(turn)!r:.60}")
    if (role := _ROLES.get(role, role)) not in _KNOWN_ROLES:
        raise BadRowError(f"a message has the role {role!r:.60}, which is none of {', '.join(_KNOWN_ROLES[:-1])}")
    content = message.pop("content") if "content" in message else message.pop("value", "")
    if role == "function_call":
        role = "assistant"
        message["function_call"] = content
        content = ""
    if message:
        _gather_calls(message)
    if isinstance(content, list):
        content = _without_thinking(content, message)
    if reasonings := [message[key] for key in REASONING_KEYS if key in message]:
        reasoning = next(filter(None, reasonings), reasonings[0])
        message |= {key: reasoning for key in REASONING_KEYS if not message.get(key)}  # Templates differ in the name.
    is_result = role in ("tool", "ipython") and not isinstance(content, (str, bytes))
    return {"role": role, "content": content if is_result else _content(content), **message}


def _gather_calls(message: Message) -> None:
    """Leave the calls as a list under "tool_calls", also those of ShareGPT and of OpenAI's older format."""
    calls = parsed(message.pop("tool_calls", None), "'tool_calls'")
    functions = parsed(message.pop("function_call", None) or None, "a function call")
    if functions and not calls:
        calls = list(map(wrapped, functions if isinstance(functions, list) else [functions]))
    if not calls:
        return
    if isinstance(calls, list):
        calls = [parsed(call, "a tool call") for call in calls]
    if not isinstance(calls, list) or not all(isinstance(call, dict) and "name" in function_of(call) for call in calls):
        raise BadRowError(f"'tool_calls' must list calls with a name, but is {calls!r:.60}")
    message["tool_calls"] = calls


def _without_thinking(parts: list[Any], message: Message) -> list[Any]:
    """Move the parts that are reasoning into the message, and refuse those that are media."""
    rest = []
    for part in parts:
        kind = str(part.get("type")) if isinstance(part, dict) else ""
        if kind.removeprefix("input_").removesuffix("_url") in MEDIA_COLUMNS:
            raise BadRowError(
                f"a message has a part of the type {kind!r}, and convert tokenises only text. "
                "Run the model's processor in a pipeline to keep it"
            )
        thought = part.get(kind, part.get("text")) if kind in ("thinking", "reasoning") else None
        if isinstance(thought, str):
            message["reasoning_content"] = f"{message.get('reasoning_content', '')}{thought}"
        else:
            rest.append(part)
    return rest


def _content(value: Any) -> Any:
    """Text, or a list of parts that have text."""
    if isinstance(value, list) and all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in value):
        return [part | {"type": "text"} for part in value] or ""
    if isinstance(value, (list, dict, bytes)):
        raise BadRowError(f"a message's content must be text, not {value!r:.60}")
    return "" if value is None else str(value)


def text_of(message: Message) -> str:
    content = message["content"]
    if isinstance(content, list) and message["role"] not in ("tool", "ipython"):
        return "".join(part["text"] for part in content)
    return str(content)


def is_to_learn(message: Message) -> bool:
    """OpenAI's format turns an answer off with "weight"."""
    return message["role"] == "assistant" and message.get("weight") != 0


def function_of(call_or_tool: dict[str, Any]) -> dict[str, Any]:
    function = call_or_tool.get("function", call_or_tool)
    return function if isinstance(function, dict) else {}


def wrapped(tool: Any) -> Any:
    """A bare schema or call, under "function"."""
    is_bare = isinstance(tool, dict) and "name" in tool and "function" not in tool
    return {"type": "function", "function": tool} if is_bare else tool


def unwrapped(tool: Any) -> Any:
    return function_of(tool) if isinstance(tool, dict) else tool


def tools_of(cell: Any) -> list[Any] | None:
    """The list, or each tool in it, may be JSON text."""
    tools = parsed(cell, "column 'tools'")
    if not tools:
        return None
    listed = []
    for tool in tools if isinstance(tools, list) else [tools]:
        is_json = isinstance(tool, str) and tool.lstrip().startswith("{")
        listed.append(parsed(tool, "a tool") if is_json else tool)
    return listed


def functions_called(messages: list[Message]) -> Iterator[dict[str, Any]]:
    for message in messages:
        yield from map(function_of, message.get("tool_calls", ()))


def with_other_arguments(messages: list[Message], as_text: bool) -> list[Message]:
    """OpenAI's format holds a call's arguments as JSON text, where most templates expect an object."""
    messages = copy.deepcopy(messages)
    for function in functions_called(messages):
        arguments = function.get("arguments")
        if as_text and isinstance(arguments, dict):
            function["arguments"] = json.dumps(arguments, ensure_ascii=False, default=str)
        elif not as_text and isinstance(arguments, str):
            with suppress(BadRowError):  # Some tools take free text.
                function["arguments"] = parsed(arguments or "{}", "a call's 'arguments'")
    return messages


def quotes_arguments(text: str, messages: list[Message]) -> bool:
    """Whether arguments that were JSON text already are quoted a second time."""
    arguments = (function.get("arguments") for function in functions_called(messages))
    return any(isinstance(each, str) and json.dumps(each, ensure_ascii=False) in text for each in arguments)
