"""Tokenizers from a Hub, which is played by a server on this machine."""

import hashlib
import http.server
import json
import threading
from types import SimpleNamespace

import pytest
import tokenizers
from huggingface_hub import constants

from batchmill._converting.tokens.files import load_recorded

OLD = "a" * 40
NEW = "b" * 40
CHAT = {"a.jsonl": json.dumps({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]})}
TEMPLATE = (
    "{{ messages[0].content }} {{ eos_token }}"
    "{% for each in messages[1:] %}{% generation %}{{ each.content }} {{ eos_token }}{% endgeneration %}{% endfor %}"
)


def files_of(words, end):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    settings = {"eos_token": end, "chat_template": TEMPLATE}
    return {"tokenizer.json": tokenizer.to_str(), "tokenizer_config.json": json.dumps(settings)}


COMMITS = {OLD: files_of("?qa", "<old>"), NEW: files_of("?xyaq", "<new>")}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """`hub.branches` can be changed. With `hub.moves`, main moves on as soon as it has been asked for."""
    state = SimpleNamespace(branches={"main": NEW, "v1": OLD}, moves=False, is_mirror=False)

    class Handler(http.server.BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_HEAD(self):
            if "/resolve/" not in self.path:
                return self.answer(404, {})
            _, _, model, _, revision, file = self.path.split("/", 5)
            commit = state.branches.get(revision, revision)
            if model != "model":
                return self.answer(401, {"X-Error-Code": model})
            if commit not in COMMITS:
                return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
            if file not in COMMITS[commit] and state.is_mirror:
                return self.answer(404, {})
            if file not in COMMITS[commit]:
                return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
            if state.moves and self.command == "GET":
                state.branches["main"] = NEW
            body = COMMITS[commit][file].encode()
            return self.answer(200, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(body).hexdigest()}, body)

        def do_GET(self):
            self.do_HEAD()

        def answer(self, status, headers, body=b""):
            self.send_response(status)
            for key, value in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(key, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield state
        server.shutdown()


def recorded(cli):
    return json.loads(cli("inspect", "out", "--json").out)["metadata"]["tokenizer"]


@pytest.mark.parametrize(
    ("name", "commit", "ids"),
    [("org/model", NEW, [4, 5, 3, 5]), ("org/model@v1", OLD, [1, 3, 2, 3]), (f"org/model@{OLD}", OLD, [1, 3, 2, 3])],
)
def test_a_revision_is_used_recorded_and_found_again(hub, convert, cli, name, commit, ids):
    (example,) = convert(CHAT, f"--chat messages --tokenizer {name}")
    assert example["input_ids"] == ids
    assert recorded(cli)["name"] == name
    assert recorded(cli)["revision"] == commit
    assert json.loads(COMMITS[commit]["tokenizer_config.json"])["eos_token"] in cli("head", "out").out


def test_all_files_come_from_one_commit_though_the_branch_moves(hub, convert, cli):
    hub.branches["main"] = OLD
    hub.moves = True
    assert convert(CHAT, "--chat messages --tokenizer org/model")[0]["input_ids"] == [1, 3, 2, 3]
    first = recorded(cli)
    assert convert(CHAT, "--chat messages --tokenizer org/model")[0]["input_ids"] == [4, 5, 3, 5]
    assert load_recorded(first).id_to_token(3) == "<old>"
    assert load_recorded(first | {"sha256": "another"}) is None


def test_a_manifest_with_the_hash_of_the_bare_file_finds_its_tokenizer(hub, convert):
    convert({"a.txt": "q"}, "--tokenizer org/model")
    digest = hashlib.sha256(COMMITS[NEW]["tokenizer.json"].encode()).hexdigest()
    assert load_recorded({"name": "org/model", "sha256": digest}).get_vocab_size() == 5


def test_a_mirrors_bare_404_means_that_there_is_no_such_file(hub, convert):
    hub.is_mirror = True
    assert convert({"a.txt": "q <new>"}, "--tokenizer org/model") == [{"text": [4, 5]}]
    assert "Hub" not in convert.printed.err


def test_offline_a_full_cache_is_enough_and_a_partial_one_gets_a_warning(hub, convert, tmp_path, monkeypatch):
    convert({"a.txt": "q <new>"}, "--tokenizer org/model")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert convert({"a.txt": "q <new>"}, "--tokenizer org/model") == [{"text": [4, 5]}]
    assert "Hub" not in convert.printed.err
    next(tmp_path.glob("hub/*/snapshots/*/tokenizer_config.json")).unlink()
    convert({"a.txt": "q <new>"}, "--tokenizer org/model")
    assert "has tokenizer_config.json, so its ids may differ" in " ".join(convert.printed.err.split())


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("org/GatedRepo", "the model is gated"),
        ("org/RepoNotFound", "no such model on the Hub"),
        ("org/model@v9", "no such branch, tag or commit"),
        ("./missing", "there is no such folder."),
    ],
)
def test_a_refusal_gives_its_reason(hub, convert, name, reason):
    assert reason in " ".join(convert({"a.txt": "q"}, f"--tokenizer {name}", fails=True).split())
