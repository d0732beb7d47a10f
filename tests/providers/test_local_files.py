"""Fetching and converting, through the real hub client, against a loopback stand-in for the hub."""

import hashlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import gguf
import huggingface_hub
import pytest
from huggingface_hub import constants

from planner_core import Agent, ConfigError, ProviderError
from planner_core.providers.local import LocalModel
from planner_core.providers.local.files import DEFAULT, DEFAULT_GGUF, model_file

COMMIT = "c" * 40


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        repository, _, file = path.removeprefix("/api/models").strip("/").partition("/resolve/main/")
        files = hub.repositories.get(repository)
        status, body = 403, b""
        if files is not None:
            listing = {"id": repository, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            status, body = 200, files[file] if file else json.dumps(listing).encode()
        hub.requests.append((self.command, repository, file))
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if file in hub.cut_off else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def weights():
    """The publisher's own files of the smallest SmolLM."""
    names = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
    repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return {name: Path(huggingface_hub.hf_hub_download(repository, name)).read_bytes() for name in names}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repositories, server.requests, server.cut_off = {}, [], set()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(huggingface_hub, "model_info", huggingface_hub.HfApi(url).model_info)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path / "assets"))
        monkeypatch.setattr("time.sleep", lambda _: None)  # the client's pauses between attempts
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def downloads(hub):
    return [file for method, _, file in hub.requests if method == "GET" and file]


@pytest.mark.slow
def test_the_default_is_a_ready_file_whose_size_is_said_and_which_needs_no_network_again(hub, capsys):
    hub.repositories[DEFAULT_GGUF] = {"m-f16.gguf": b"", "m-Q4_K_M.gguf": b"4" * 3_000_000, "m-Q8_0.gguf": b"8"}
    path = model_file("")
    assert path.read_bytes() == b"4" * 3_000_000
    printed = capsys.readouterr()
    assert (printed.out, f"Downloading {DEFAULT_GGUF} (3 MB)" in printed.err) == ("", True)
    hub.requests.clear()
    assert (model_file(""), hub.requests, capsys.readouterr().err) == (path, [], "")


@pytest.mark.download
async def test_without_a_ready_file_the_weights_are_converted_even_after_an_interruption(hub, weights, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    hub.repositories[DEFAULT] = weights
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(gguf.GGUFWriter, "write_tensors_to_file", interrupt)
        model_file("")
    path = model_file("")
    assert sorted(downloads(hub)) == sorted(weights)
    assert {file.name for file in path.parent.iterdir()} - {"lock"} == {path.name}
    result = await Agent(model=LocalModel(path, settings={"threads": 1})).run("What is the capital of France?")
    assert "Paris" in result.response


def test_an_interrupted_download_is_never_taken_for_the_model(hub):
    hub.repositories["o/r"], hub.cut_off = {"m.gguf": b"GGUF" * 1000}, {"m.gguf"}
    with pytest.raises(ProviderError, match="Could not fetch 'o/r'.*run it again"):
        model_file("o/r")
    hub.cut_off = set()
    assert model_file("o/r").read_bytes() == b"GGUF" * 1000


def test_offline_before_the_first_download(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ProviderError, match="offline.*Check the network"):
        model_file("")


def test_runners_that_start_together_download_once(hub):
    hub.repositories["o/r"] = {"m.gguf": b"GGUF"}
    with ThreadPoolExecutor() as pool:
        assert {path.read_bytes() for path in pool.map(model_file, ["o/r"] * 4)} == {b"GGUF"}
    assert downloads(hub) == ["m.gguf"]


def test_a_quantization_can_be_named(hub):
    hub.repositories["o/r"] = {"mmproj-Q8_0.gguf": b"eyes", "m.Q4_0.gguf": b"four", "big/m-q8_0.gguf": b"eight"}
    assert [model_file(name).read_bytes() for name in ("o/r:Q8_0", "o/r:q4_0")] == [b"eight", b"four"]


SAFETENSORS = dict.fromkeys(("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"), b"{}")


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("o/r", None, "does not serve 'o/r'"),
        ("o/r", SAFETENSORS, "not a SmolLM model"),
        ("o/SmolLM", {"README.md": b""}, "no GGUF file"),
        ("o/SmolLM:Q2_K", SAFETENSORS, "can be converted to"),
        ("o/r:Q2_K", {"m-Q8_0.gguf": b""}, "It has: m-Q8_0.gguf"),
        ("o/r", {"m-Q8_0-00001-of-00002.gguf": b"", "m-Q8_0-00002-of-00002.gguf": b""}, "one file"),
    ],
)
def test_a_repository_that_will_not_do_is_refused_before_any_download(hub, name, files, message):
    hub.repositories[name.partition(":")[0]] = files
    with pytest.raises(ConfigError, match=message):
        model_file(name)
    assert downloads(hub) == []


def test_weights_that_cannot_be_converted(hub):
    hub.repositories["o/SmolLM"] = SAFETENSORS
    with pytest.raises(ConfigError, match="Cannot convert 'o/SmolLM'"):
        model_file("o/SmolLM")
