import base64
import json
import multiprocessing
import os
import random
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import ModelCard, scan_cache_dir

from hf_semisup import InputError, TranslationPair
from hf_semisup.hub import local
from hf_semisup.hub.card import model_card
from tests.tiny import COMMAND, assert_same_weights, kill_at_write, run

NAMES = ("me/x-zh-en", "me/x-en-zh")


def publish(folder, text):
    folders = {name: folder / f"{os.getpid()}" / name for name in NAMES}
    for one in folders.values():
        one.mkdir(parents=True, exist_ok=True)
        for name in ("config.json", "weights"):
            (one / name).write_text(text * 1_000)
    return local.publish(folder / "hub", folders)


def contents(hub, revision=None):
    return {path.read_text() for name in NAMES for path in local.resolve(hub, name, revision).iterdir()}


def test_revisions_are_kept_and_stock_tools_list_them(tmp_path):
    first, _, last = (publish(tmp_path, text) for text in "abb")
    hub = tmp_path / "hub"
    assert [contents(hub, revision) for revision in (None, "v1", first, "v2")] == [{text * 1_000} for text in "baab"]
    scan = scan_cache_dir(hub)
    assert not scan.warnings
    refs = {repo.repo_id: {name: one.commit_hash for name, one in repo.refs.items()} for repo in scan.repos}
    assert refs == dict.fromkeys(NAMES, {"v1": first, "v2": last, "main": last})  # noqa: RUF024
    with pytest.raises(InputError, match="It holds: me/x-en-zh, me/x-zh-en"):
        local.resolve(hub, "me/other")


@pytest.mark.parametrize("has_own_refs", [True, False])
def test_a_stock_download_of_the_same_name_does_not_displace_ours(tmp_path, has_own_refs):
    for text in "ab":
        publish(tmp_path, text)
    repository = tmp_path / "hub/models--me--x-en-zh"
    if not has_own_refs:  # as format version 1 has it
        shutil.rmtree(repository / "published")
    (repository / "snapshots" / ("f" * 40)).mkdir()
    (repository / "refs/main").write_text("f" * 40)
    assert (contents(tmp_path / "hub"), contents(tmp_path / "hub", "v1")) == ({"b" * 1_000}, {"a" * 1_000})


def publish_until_killed(folder, writes):
    kill_at_write(writes)
    for number in range(100_000):
        publish(folder, f"{os.getpid()}-{number}")


def test_two_publishers_killed_at_random_leave_only_whole_pairs(tmp_path):
    publish(tmp_path, "first")
    generator, context = random.Random(0), multiprocessing.get_context("fork")
    for _ in range(20):
        processes = [
            context.Process(target=publish_until_killed, args=(tmp_path, generator.randint(1, 150))) for _ in range(2)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
            assert process.exitcode == -9
        assert len(contents(tmp_path / "hub")) == 1
    snapshots = list(tmp_path.glob("hub/*/snapshots/*"))
    assert len(snapshots) > 10
    assert all((one / "config.json").read_text() == (one / "weights").read_text() for one in snapshots)


def test_a_card_shows_user_text_as_text():
    card = ModelCard(model_card("zh", "en", "<img src=x> [a](b) |", "marian", {}))
    assert card.data.language == ["zh", "en"]
    assert r"\<img src=x\> \[a\](b) \|" in card.text


class StandInHub(BaseHTTPRequestHandler):
    """Makes repositories and commits, and writes the files under `server.folder`."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        address, answer = f"http://{self.headers['Host']}", {}
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            self.server.created.append((asked, self.headers["Authorization"]))
            answer = {"url": f"{address}/{asked['organization']}/{asked['name']}"}
        elif "/preupload/" in self.path:
            files = json.loads(body)["files"]
            answer = {"files": [{"path": one["path"], "uploadMode": "regular", "shouldIgnore": False} for one in files]}
        elif "/commit/" in self.path:
            name = self.path.split("/")[4]
            for entry in map(json.loads, body.splitlines()):
                if entry["key"] == "file":
                    path = self.server.folder / name / entry["value"]["path"]
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(base64.b64decode(entry["value"]["content"]))
            answer = {"commitUrl": f"{address}/me/{name}/commit/{'a' * 40}", "commitOid": "a" * 40}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


def test_without_a_hub_folder_two_plain_models_go_to_the_hub(trained, corpus, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), StandInHub) as server:
        server.folder, server.created = tmp_path / "remote", []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0", "NO_PROXY": "*"}
        environment = os.environ | endpoint | {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        models = ["--forward_model", trained / "forward", "--reverse_model", trained / "reverse"]
        data = ["--source_lang", "zh", "--target_lang", "en", "--train", corpus / "train", "--max_steps", 1]
        hub = ["--push_to_hub", "--hub_model_id", "me/news", "--hub_private_repo", "true", "--hub_token", "hf_stand_in"]
        run(*COMMAND, "train", *models, *data, *hub, "--output_dir", tmp_path / "out", env=environment)
        server.shutdown()
    assert {(asked["name"], token) for asked, token in server.created} == {
        (f"news-{name}", "Bearer hf_stand_in") for name in ("zh-en", "en-zh")
    }
    assert all(asked.get("private") or asked.get("visibility") == "private" for asked, _ in server.created)
    uploaded = TranslationPair.from_models(tmp_path / "remote/news-zh-en", tmp_path / "remote/news-en-zh", "zh", "en")
    assert_same_weights(uploaded, TranslationPair.from_pretrained(tmp_path / "out"))
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in written if b"hf_stand_in" in path.read_bytes()]
    assert not [path for path in written if "remote" in path.parts and str(trained).encode() in path.read_bytes()]
