"""Putting a row's columns together as chats, the way TRL, Transformers and LlamaFactory read them."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..rows import DOCUMENTS, HISTORY, MEDIA_COLUMNS, SYSTEM, TEXT_COLUMNS, TOOLS, VARIABLES, BadRowError
from .account import note, says_more_than_text
from .messages import Chat, Message, is_to_learn, messages_of, parsed, text_of, tidied, tools_of, wrapped

_MEDIA_KEYS = frozenset(MEDIA_COLUMNS)
_TEXT_KEYS = frozenset(["refusal", "function_calls", "functions", "tool_responses", "reasoning_details", "thought"])
_NO_MEDIA = "left out, since convert tokenises only text. Run the model's processor in a pipeline to keep them"


class ChatRow:
    """The chats of one row. Each is the `prompts` columns followed by one of `columns`.

    `notes` name what the row has for the model and its chats do not.
    """

    def __init__(self, cells: dict[str, Any], columns: list[str], prompts: list[str]) -> None:
        self._columns = columns
        self._prompts = prompts
        self._cells = {name: tidied(cells[name]) for name in (*prompts, *columns)}
        self._others = {
            name: value
            for name, cell in cells.items()
            if cell is not None and name not in self._cells and (value := tidied(cell)) not in (None, "", "[]", [], {})
        }
        self.notes: list[str] = []

    def chats(self, variables: dict[str, Any]) -> list[tuple[Chat, list[int]]]:
        """Each chat, with the numbers of its messages to learn. The row's own variables win over `variables`."""
        prompt = self._prompt()
        endings = [self._messages(name, "assistant" if self._prompts else None) for name in self._columns] or [[]]
        if self._prompts and all(each["role"] in ("system", "assistant") for each in prompt + endings[0]):
            raise BadRowError(f"it has no question, since the column {self._prompts[0]!r} is missing or empty")
        if len(endings) > 1 and (question := _question(endings)):
            prompt = self._replaced_prompt(prompt, question)
            endings = [ending[len(question) :] for ending in endings]
        history = self._history()
        system = self._system()
        tools = self._tools()
        documents = self._take(DOCUMENTS, list)
        variables = variables | (self._take(VARIABLES, dict) or {})
        tools = tools_of(variables.pop(TOOLS, None)) or tools
        documents = variables.pop(DOCUMENTS, None) or documents
        if not isinstance(documents, list | None):
            raise BadRowError(f"the template's documents must be a list, not {documents!r:.60}")
        chats = []
        for ending in endings:
            messages = self._with_system(system, prompt + ending)
            start = int(bool(messages) and messages[0]["role"] == "system")
            messages[start:start] = history
            numbers = list(range(len(messages) - len(ending), len(messages)))
            if len(endings) == 1:  # LlamaFactory learns the history's answers too, except beside a pair.
                numbers[:0] = range(start, start + len(history))
            learned = [number for number in numbers if is_to_learn(messages[number])]
            chats.append((Chat(messages, tools, documents, variables), learned))
        return chats

    def _messages(self, name: str, role: str | None) -> list[Message]:
        try:
            return messages_of(self._cells[name], role)
        except BadRowError as error:
            raise BadRowError(f"column {name!r}: {error}") from None

    def _prompt(self) -> list[Message]:
        """Several columns of text, such as an instruction and its input, make one message."""
        messages: list[Message] = []
        for name in self._prompts:
            cell = self._cells[name]
            own = self._messages(name, "user") if cell not in (None, "") else []
            if own and messages and not isinstance(cell, list) and messages[-1]["role"] == "user":
                messages[-1]["content"] = f"{text_of(messages[-1])}\n\n{text_of(own[0])}"
            else:
                messages += own
        return messages

    def _replaced_prompt(self, prompt: list[Message], question: list[Message]) -> list[Message]:
        """Beside whole chats that differ in their last answers, a prompt column should only repeat their start."""
        system = [each for each in prompt if each["role"] == "system" and question[0]["role"] != "system"]
        messages = system + question
        asked = "\n".join(map(text_of, messages))
        if any(text_of(each).strip() not in asked for each in prompt):
            self.notes.append(
                note("row", "--prompt is left out, since the --chat columns start with another question. Put it there.")
            )
        return messages

    def _system(self) -> list[Message]:
        if not self._others.get(SYSTEM):
            return []
        self._cells[SYSTEM] = self._others.pop(SYSTEM)
        return self._messages(SYSTEM, "system")

    def _with_system(self, system: list[Message], messages: list[Message]) -> list[Message]:
        """A chat's own system message wins over the column's."""
        if len(system) != 1 or not messages or messages[0]["role"] != "system":
            return system + messages
        if text_of(system[0]).strip() not in text_of(messages[0]):
            cause = "the column 'system' is left out, since the chat has another system message. Join the two there."
            self.notes.append(note("example", cause))
        return messages

    def _take(self, name: str, kind: type) -> Any:
        """The cell, if it is of the `kind` that such a column has. Otherwise it stays among those left out."""
        if name in self._others:
            with suppress(BadRowError):
                if isinstance(value := parsed(self._others[name], name), kind):
                    del self._others[name]
                    return value or None
        return None

    def _history(self) -> list[Message]:
        """Alpaca's earlier turns, as pairs of a question and its answer or as messages."""
        cell = self._others.get(HISTORY)
        turns = self._take(HISTORY, list) if self._prompts else None
        if not turns:
            return []
        if all(isinstance(pair, list) and len(pair) == 2 for pair in turns):
            roles = ("user", "assistant")
            turns = [{"role": role, "content": text} for pair in turns for role, text in zip(roles, pair, strict=True)]
        try:
            return messages_of(turns, None)
        except BadRowError:
            self._others[HISTORY] = cell
            return []

    def _tools(self) -> list[Any] | None:
        """ShareGPT lists bare schemas, which LlamaFactory puts under "function" as most models were trained."""
        tools = tools_of(self._others.pop(TOOLS, None) or None)
        if tools and any(_is_sharegpt(cell) for cell in self._cells.values()):
            return list(map(wrapped, tools))
        return tools

    def note_columns(self, text: str, kept: list[str]) -> None:
        """Note the columns for the model that no chat took, unless `text` has them anyway or they are `kept`."""
        for name, cell in self._others.items():
            if name in kept or (isinstance(cell, str) and cell.strip() in text):
                continue
            if name in MEDIA_COLUMNS:
                rest = f"is {_NO_MEDIA}, or store it with --column {name}."
            elif name in TEXT_COLUMNS:
                rest = f"is left out. Name it with --prompt, put it in the messages, or store it with --column {name}."
            else:
                forms = {HISTORY: "a list of pairs, beside --prompt", VARIABLES: "an object"}
                rest = f"is left out, since it is read only as {forms.get(name, 'a list')}. --column {name} stores it."
            self.notes.append(note("row", f"the column {name!r} {rest}"))

    def note_keys(self, messages: list[Message], mentioned: frozenset[str]) -> None:
        """Note the keys of messages that hold something for the model, and that the template does not know."""
        for message in messages:
            for key, value in message.items() if len(message) > 2 else ():
                if value and key in _MEDIA_KEYS:
                    self.notes.append(note("message", f"the key {key!r} is {_NO_MEDIA}."))
                elif value and key in _TEXT_KEYS and key not in mentioned:
                    remedy = "Put it in the content, or pass a --template that writes it."
                    self.notes.append(note("message", f"the key {key!r} is left out by the template. {remedy}"))


def _is_sharegpt(cell: Any) -> bool:
    return isinstance(cell, list) and any(isinstance(turn, dict) and "from" in turn for turn in cell)


def _question(chats: list[list[Message]]) -> list[Message]:
    """The messages that all the chats start with, if they are whole chats and not only answers."""
    if not all(chats) or chats[0][0]["role"] == "assistant":
        return []
    shared = 0
    while all(len(chat) > shared + 1 and chat[shared] == chats[0][shared] for chat in chats):
        shared += 1
    return chats[0][:shared]


def says_something(answer: Message) -> bool:
    return bool(text_of(answer).strip()) or says_more_than_text(answer)
