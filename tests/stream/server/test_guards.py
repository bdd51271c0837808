"""Bad requests get a clear 4xx, and a server is closed to others unless it is told otherwise."""

import base64
import json
import shutil
import zlib
from urllib.parse import quote

import pytest

from stream import UsageError
from stream.server.settings import Settings
from tests.support.batches import assert_same_batches, loader
from tests.support.commands import error_line, run
from tests.support.servers import as_batch, get, remote, serving, stock_samples

TOKEN = "only-for-this-test"
PRIVATE = ["/", "/run", "/batches/1/0/0.tar", "/data/dataset.json", "/metrics", "/openapi.json", "/api/run", "/absent"]


@pytest.fixture(scope="module")
def url(small):
    with serving(small) as server:
        yield server.url


@pytest.fixture(scope="module")
def locked(small):
    with serving(small, token=TOKEN) as server:
        yield server.url


@pytest.mark.parametrize("path", PRIVATE)
def test_a_missing_or_wrong_token_gets_401(locked, path):
    missing = get(locked, path)
    assert (missing.status, missing.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert "needs a bearer token" in missing.json()["detail"]
    for wrong in (TOKEN[:-1], TOKEN + "x", "", "\xe9"):
        answer = get(locked, path, Authorization=f"Bearer {wrong}")
        assert (answer.status, answer.json()["detail"]) == (401, "The token is wrong.")
    assert get(locked, path, Authorization=f"bearer {TOKEN}").status == (404 if path == "/absent" else 200)


def test_health_needs_no_token_and_the_loader_sends_one(locked, small, tmp_path):
    assert get(locked, "/healthz", Host="probe.invalid").json() == {"status": "ok"}
    with pytest.raises(UsageError, match=r"401: This server needs a bearer token. Pass it as token="):
        remote(locked)
    (tmp_path / "token").write_text(TOKEN + "\r\n", encoding="utf-8-sig")
    assert_same_batches(remote(locked + "/", token_file=tmp_path / "token"), loader(small))
    assert len(remote(locked, token=TOKEN)) == len(loader(small))


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_stock_webdataset_sends_a_token_through_curl(locked, small, tmp_path):
    (tmp_path / "headers.txt").write_text(f"Authorization: Bearer {TOKEN}\n")
    samples = stock_samples(f"pipe:curl -sSf -H @{tmp_path}/headers.txt {locked}/batches/1/0/0.tar")
    assert_same_batches(map(as_batch, samples), loader(small))


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/data/../dataset.json", 400, "`..`"),
        ("/data/%2e%2e/dataset.json", 400, "`..`"),
        ("/data/shards%2f..%2f..%2fdataset.json", 400, "`..`"),
        ("/data/..\\dataset.json", 400, "`..`"),
        ("/static/../app.py", 400, "`..`"),
        ("/data/a%00", 400, "null"),
        ("/static/app.py", 404, "no such file"),
        ("/data//dataset.json", 404, "no such file"),
        ("/datasets/1/dataset.json", 404, "1 datasets"),
        ("/batches/4/0/4.tar", 400, "rank must be below the world size, 4"),
        ("/batches/4/0/-1.tar", 422, "rank: "),
        ("/batches/4/0/x.tar", 422, "rank: "),
        ("/batches/0/0/0.tar", 422, "world_size: "),
        ("/batches/1000000000/0/0.tar", 400, "up to 4,096 ranks"),
        (f"/epochs/{10**40}/0", 400, "up to 4,096 ranks"),
        pytest.param(f"/epochs/{'9' * 9000}/0", 422, "world_size: ", id="9000 digits"),
        ("/api/steps/4097/0/0", 400, "up to 4,096 ranks"),
        (f"/batches/1/{10**30}/0.tar", 422, "epoch: "),
        ("/batches/1/0/0.tar?start=-1", 422, "start: "),
        ("/batches/1/0/0.tar?start=999", 400, "start must be from 0 to"),
        ("/batches/1/0/0.tar?run=other", 409, "another run"),
        ("/batches/1/0/0.tar?state=nope", 400, "as JSON"),
        ("/batches/1/0/0.tar?state=[1]", 400, "not a loader's state"),
        pytest.param(f"/state?state={'[' * 9000}", 400, "as JSON", id="deep state"),
        pytest.param(f"/state?state={'1' * 20_000}", 422, "state: ", id="long state"),
        ("/api/steps/1/0/999", 400, "steps, which count from 0"),
        ("/api/datasets/0/samples/120/original.wav", 404, "no such"),
        ("/api/datasets/0/sample?id=u120", 404, "no such"),
        ("/api/datasets/0/samples?limit=9999", 422, "limit: "),
        ("/api/datasets/0/samples?where=duration+%3C", 400, "can't be read"),
        ("/api/datasets/0/samples?sort=speaker", 400, "not a numeric field"),
        ("/api/datasets/0/histogram?of=absent", 400, "not a numeric field"),
        ("/api/datasets/0/samples/0/original.wav?until=nan", 422, "until: "),
        ("/api/datasets/0/samples/0/stretched.wav?speed=0.001", 422, "speed: "),
        ("/api/datasets/0/samples/0/original.wav", 404, "no audio"),
        ("/api/datasets/0/samples/0/decoded.wav", 400, "ready-made"),
    ],
)
def test_a_bad_request_gets_a_clear_4xx(url, path, status, words):
    answer = get(url, path)
    assert answer.status == status
    assert words in answer.json()["detail"]
    assert len(answer.body) < 300


def test_the_largest_world_size_and_epoch_work(url):
    assert get(url, f"/epochs/4096/{10**12}").json() == {"steps": 1}
    assert get(url, f"/batches/4096/{10**12}/4095.tar").status == 200


def test_a_state_that_would_cost_too_much_is_refused_unplanned(url, small):
    local = loader(small)
    next(iter(local))
    state = local.state_dict()
    (attempt,), recipe = json.loads(zlib.decompress(base64.b64decode(state["attempts"])))

    def packed(text):
        return base64.b64encode(zlib.compress(text.encode())).decode()

    def with_layout(**changes):
        return {"attempts": packed(json.dumps([[attempt | {"layout": attempt["layout"] | changes}], recipe]))}

    cases = [
        (with_layout(world_size=10**9), "impossible number"),
        (with_layout(world_size=5000), "--max-world-size 5000"),
        (with_layout(world_size=4096, steps_multiple=10**6), "too long to replay"),
        (with_layout(steps_multiple=0), "impossible number"),
        (with_layout(budget={"pad_to_multiple": 0}), "impossible number"),
        (with_layout(budget={"max_frames": 10**30}), "impossible number"),
        (with_layout(budget={"buckets": [[5, -1]]}), "impossible number"),
        ({"step": 0}, "impossible number"),
        ({"round_start": 10**30}, "impossible number"),
        ({"step": 500, "attempts": packed(json.dumps([[attempt] * 500, recipe]))}, "too long to replay"),
        ({"attempts": packed("[" + " " * 9_000_000 + "]")}, "not a loader's state"),
        ({"epoch": 3}, "comes after epoch 0"),
        ({"run": state["run"] | {"seed": 5}}, "seed (5 then, 0 now)"),
    ]
    for changes, words in cases:
        answer = get(url, f"/batches/1/0/0.tar?state={quote(json.dumps(state | changes))}")
        assert (answer.status, words in answer.json()["detail"]) == (400, True), answer.body


def test_without_a_token_other_names_and_other_sites_are_refused(url, locked, small):
    for host in ("localhost:8000", "127.0.0.1", "[::1]:9"):
        assert get(url, "/run", Host=host).status == 200
    for host in ("rebound.invalid:8000", "127.0.0.1.invalid", "localhost.invalid", "[", ""):
        assert get(url, "/run", Host=host).status == 403
    assert get(url, "/api/run", Sec_Fetch_Site="cross-site").status == 403
    assert get(url, "/", Sec_Fetch_Site="cross-site").status == 200
    assert get(locked, "/run", Host="trainer.invalid", Authorization=f"Bearer {TOKEN}").status == 200
    with serving(small, no_auth=True) as server:
        assert get(server.url, "/run", Host="proxy.invalid").status == 200


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "node.invalid"])
def test_another_address_needs_a_token_or_a_waiver(host):
    """Settings alone open no port."""
    with pytest.raises(UsageError, match=r"--token-file FILE, or --no-auth"):
        Settings(host=host)
    assert Settings(host=host, token=TOKEN).host == Settings(host=host, no_auth=True).host == host
    assert TOKEN not in repr(Settings(host=host, token=TOKEN))


def test_the_command_refuses_before_it_opens_the_run(tmp_path):
    absent = tmp_path / "absent.toml"
    assert "--no-auth" in error_line("shardstream", "serve", absent, "--host", "0.0.0.0", status=2)
    (tmp_path / "token").write_text("\n")
    assert "one word" in error_line("shardstream", "serve", absent, "--token-file", tmp_path / "token", status=2)


def test_a_port_in_use_is_named(url, small):
    with (
        pytest.raises(UsageError, match="Choose another --host or --port"),
        serving(small, port=int(url.split(":")[2])),
    ):
        pass


@pytest.mark.parametrize(
    ("urls", "options", "words"),
    [
        ([], {}, "list of servers"),
        (["127.0.0.1:1"], {}, "not a server's address"),
        (["http://me:hunter2@127.0.0.1:1"], {}, r"^'http://127.0.0.1:1' .* token="),
        (["http://127.0.0.1:1"], {"max_frames": 5}, "servers' own"),
        (["http://127.0.0.1:1"], {"token": "two\nlines"}, "one word"),
        (["http://127.0.0.1:1"], {"rank": 4, "world_size": 4}, "rank=4"),
    ],
)
def test_the_remote_loader_checks_its_arguments_before_connecting(urls, options, words):
    with pytest.raises(UsageError, match=words):
        remote(urls, **options)


@pytest.mark.soak
def test_the_remote_loader_needs_no_server_extra(url):
    blocked = "import sys; sys.modules.update(dict.fromkeys(['fastapi', 'starlette', 'uvicorn', 'prometheus_client']))"
    script = f"{blocked}; import stream; print(sum(len(batch['ids']) for batch in stream.Loader.remote({url!r})))"
    assert run("python", "-c", script).stdout == "120\n"


def test_the_schema_names_the_routes_and_the_token(locked):
    schema = get(locked, "/openapi.json", Authorization=f"Bearer {TOKEN}").json()
    route = schema["paths"]["/batches/{world_size}/{epoch}/{rank}.tar"]["get"]
    assert {"start", "state"} <= {parameter["name"] for parameter in route["parameters"]}
    assert route["security"] == [{"HTTPBearer": []}]
    assert {"/data/{path}", "/healthz", "/metrics"} <= schema["paths"].keys()
