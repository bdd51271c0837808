"""`--storage-option`, on both commands."""

import json
import shutil

import pytest

from shardwriter import UsageError
from shardwriter.cli.storage_option import parse_storage_options
from shardwriter.storage.store import Store
from tests.support import s3
from tests.support.command_lines import APPS, exit_status, subcommands
from tests.support.datasets import coded_corpus, listing, pack_coded
from tests.support.proxy import Proxy, file_server
from tests.support.speech import audio_bytes, tone


@pytest.mark.parametrize(
    ("given", "options"),
    [
        (["anon=true"], {"anon": True}),
        ([" anon = False\r"], {"anon": False}),
        (["max_attempts=3", "stall_seconds=0.5"], {"max_attempts": 3, "stall_seconds": 0.5}),
        (["key=123", "secret=a=b,c==", "profile=42"], {"key": "123", "secret": "a=b,c==", "profile": "42"}),
        (["secret={[x"], {"secret": "{[x"}),
        (["endpoint_url=http://127.0.0.1:9,x=1"], {"endpoint_url": "http://127.0.0.1:9,x=1"}),
        (["headers.X-Debug=true", "headers.X-Id=7"], {"headers": {"X-Debug": "true", "X-Id": "7"}}),
        (['client_kwargs={"a": 1}', "client_kwargs.b=2"], {"client_kwargs": {"a": 1, "b": 2}}),
        (["s3://a.b,anon=true", "key=k"], {"s3://a.b": {"anon": True}, "key": "k"}),
        (["https://lab.org:8443, headers.A=Bearer x"], {"https://lab.org:8443": {"headers": {"A": "Bearer x"}}}),
    ],
)
def test_values_get_their_types(given, options):
    assert parse_storage_options(given) == options


@pytest.mark.parametrize("given", ["hush", "=hush", "token: hush", 'client_kwargs={"hush"', "", "anon=true,key=hush"])
def test_a_malformed_option_is_refused_and_not_quoted(given):
    with pytest.raises(UsageError, match="--storage-option") as failure:
        parse_storage_options([given])
    assert "hush" not in str(failure.value)


@pytest.mark.parametrize("program", APPS)
def test_every_command_takes_it(program):
    for name, command in subcommands(program).items():
        assert any("--storage-option" in parameter.opts for parameter in command.params), name


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--storage-option", "annon=true"], "Did you mean anon?"),
        (["--storage-option", "region_name=hush"], "region_name within client_kwargs"),
        (["--storage-option", "headers.A=hush"], "as in --storage-option gs://bucket,headers=VALUE"),
        (["--storage-option", "anon=maybe"], "must be true or false"),
        (["--storage-option", "secret", "hush"], "is not KEY=VALUE"),
        (["--storage-option", "max_attempts=many"], "max_attempts"),
    ],
)
def test_a_mistake_is_named(options, words, bucket, capsys):
    assert exit_status(["shardwriter", "info", bucket, *options]) == 2
    error = capsys.readouterr().err
    assert words in error
    assert "hush" not in error


def test_a_web_servers_token_is_shown_its_place(tmp_path, capsys):
    pack_coded(coded_corpus(2, 1), tmp_path)
    with file_server(tmp_path, token="TOKEN") as host:
        assert exit_status(["shardwriter", "info", host, "--storage-option", "token=TOKEN"]) == 2
        way_out = capsys.readouterr().err.partition("--storage-option '")[2].partition("'")[0]
        assert not exit_status(["shardwriter", "info", host, "--storage-option", way_out])


@pytest.mark.skipif(not shutil.which("minio"), reason="needs minio, since moto checks no rights")
def test_a_public_bucket_is_read_without_keys(s3_server, bucket, tmp_path, monkeypatch, capsys):
    pack_coded(coded_corpus(10, 2), bucket)
    public = s3.policy(bucket, ["s3:GetObject"], Principal={"AWS": ["*"]})
    s3.client().put_bucket_policy(Bucket=bucket.removeprefix("s3://"), Policy=public)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    with Proxy(s3_server) as proxy:  # A new address gets a new client, which has found no keys.
        given = [bucket, f"--storage-option=endpoint_url={proxy.url}"]
        assert exit_status(["shardwriter", "info", *given]) == 1
        assert f"--storage-option {bucket},anon=true" in capsys.readouterr().err
        for anon in ("anon=true", f"{bucket},anon=true"):
            assert exit_status(["shardwriter", "info", *given, "--json", "--storage-option", anon]) == 0
            assert json.loads(capsys.readouterr().out)["samples"] == 10
        for command in ("shardwriter verify", "shardwriter list", "shardstream plan", "shardstream peek"):
            assert exit_status([*command.split(), *given, "--storage-option=anon=true"]) == 0, command
        assert "u9" in capsys.readouterr().out


def test_a_corpus_and_its_dataset_get_options_of_their_own(s3_server, bucket, tmp_path):
    (tmp_path / "a.wav").write_bytes(audio_bytes(tone(1, 200)))
    with file_server(tmp_path, token="hush-hush") as host, Proxy(s3_server) as proxy:
        (tmp_path / "list.jsonl").write_text(json.dumps({"id": "a", "audio": f"{host}/a.wav"}))
        options = [f"{host},headers.Authorization=Bearer hush-hush", f"s3://,endpoint_url={proxy.url}"]
        words = ["shardwriter", "pack", f"{host}/list.jsonl", "--out", bucket, "--codec=none", "--jobs=1"]
        assert exit_status([*words, *(f"--storage-option={option}" for option in options)]) == 0
    assert any(method == "PUT" for method, *_ in proxy.log)
    assert list(listing(bucket)) == ["a"]
    assert not any(b"hush" in Store(bucket).read(path) for path in Store(bucket).files())


@pytest.mark.parametrize("table", ["storage_options", "data.storage_options"])
def test_it_adds_to_a_run_files_options(table, tmp_path):
    pack_coded(coded_corpus(10, 2), tmp_path / "set")
    seen = []
    with file_server(tmp_path, seen=seen, token="new") as host:
        own = f'[{table}.headers]\nAuthorization = "Bearer old"\nX-Lab = "a"\n'
        (tmp_path / "run.toml").write_text(f'[[data]]\nurl = "{host}/set"\n{own}')
        option = "--storage-option=headers.Authorization=Bearer new"
        assert exit_status(["shardstream", "plan", str(tmp_path / "run.toml"), option]) == 0
    assert {headers["X-Lab"] for _, headers in seen} == {"a"}
