import socket
import time

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer

from tests.storage.reading import MEMORY, read, values_of
from tramscan.errors import InputError
from tramscan.storage.sources import open_source

SECRET = "very/secret+key"


def write(folder, *names):
    """Write one row to each file, with `n` counting the files."""
    for place, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"n": [place]}), folder / name)


def test_files_come_in_natural_order_without_markers(tmp_path):
    write(tmp_path, "part-2.parquet", "part-10.PARQUET", "z/000000_0", "_temporary/0.parquet")
    for marker in ("_SUCCESS", ".part-2.parquet.crc", "z_$folder$"):
        (tmp_path / marker).touch()
    pq.write_table(pa.table({"other": pa.array([], pa.string())}), tmp_path / "empty.parquet")
    assert read(tmp_path) == {"n": [0, 1, 2]}


@pytest.mark.parametrize(
    ("pattern", "rows"),
    [("*.parquet", [0, 1]), ("**/*.parquet", [0, 1, 2, 3]), ("s*", [2, 3]), ("*/?.parquet", [2])],
)
def test_patterns(tmp_path, pattern, rows):
    folder = tmp_path / "copy [2] é"
    write(folder, "a.parquet", "b[1].parquet", "sub/c.parquet", "sub/deep/d.parquet")
    assert read(f"{folder}/{pattern}") == {"n": rows}
    assert read([folder / "b[1].parquet", (folder / "a.parquet").as_uri()]) == {"n": [1, 0]}


@pytest.mark.parametrize(
    ("keys", "values"),
    [
        (["01", "2"], ["01", "2"]),
        (["2", "10", "__HIVE_DEFAULT_PARTITION__"], [2, 10, None]),
        (["0.5", "1.0"], [0.5, 1]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["false", "true"], [0, 1]),
        (["1970-01-02"], [1]),
        (["a%2Fb%20c"], ["a/b c"]),
    ],
)
def test_partition_keys_are_columns(tmp_path, keys, values):
    folder = tmp_path / "above=1" / "data"
    write(folder, *(f"site={key}/year=2024/0.parquet" for key in keys))
    expected = {"n": list(range(len(keys))), "site": values, "year": [2024] * len(keys)}
    assert read(folder) == read(f"{folder}/*/*/*.parquet") == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["absent"], "absent does not exist"),
        (["*.csv"], "matches no data files"),
        (["a.parquet", "*.parquet"], r"a\.parquet twice"),
        (["delta"], "deleted rows"),
    ],
)
def test_bad_locations_are_named(tmp_path, names, message):
    write(tmp_path, "a.parquet", "delta/0.parquet", "delta/_delta_log/0.json")
    with pytest.raises(InputError, match=message):
        read([tmp_path / name for name in names])


@pytest.fixture
def aws_environment(monkeypatch):
    """Leave the client nothing to look up, so that it contacts only the given endpoint."""
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tester")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)


@pytest.fixture
def store(aws_environment, monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    yield boto3.client("s3", endpoint_url=endpoint)
    server.stop()


def test_an_s3_store(tmp_path, store):
    names = ["site=01/a é.parquet", "site=02/a.parquet"]
    write(tmp_path, *names)
    store.create_bucket(Bucket="study")
    for name in names:
        store.upload_file(tmp_path / name, "study", f"cohort/{name}")
    store.put_object(Bucket="study", Key="cohort/_SUCCESS", Body=b"")
    store.put_object(Bucket="study", Key="text.csv", Body=b"a;b\n1,5;2\n0,25;3\n")
    assert read("s3://study/cohort/") == read("s3://study/cohort/*/a*") == read(tmp_path)
    assert read("s3://study/text.csv") == {"a": [1.5, 0.25], "b": [2, 3]}
    with pytest.raises(InputError, match="s3://study/absent does not exist"):
        read(f"s3://tester:{SECRET}@study/absent")
    uri = f"s3://tester:{SECRET}@study/cohort?region=us-east-1"
    with open_source(uri, memory=MEMORY) as source:
        assert [item["path"] for item in source.inputs()] == [
            f"s3://study/cohort/{name}" for name in names
        ]
        assert "secret" not in repr(source.pieces)
        assert values_of(source, "n") == [0, 1]
        store.put_object(Bucket="study", Key=f"cohort/{names[1]}", Body=b"other")
        with pytest.raises(InputError, match=r"site=02/a\.parquet changed"):
            values_of(source, "n")


@pytest.mark.usefixtures("aws_environment")
@pytest.mark.parametrize("option", ["scheme=http", "no_such_option=1"])
def test_an_unreachable_store_fails_promptly_and_keeps_the_secret(option):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        query = f"region=us-east-1&endpoint_override=127.0.0.1:{closed.getsockname()[1]}&{option}"
        began = time.monotonic()
        with pytest.raises(InputError, match="s3://study/cohort") as caught:
            read(f"s3://tester:{SECRET}@study/cohort?{query}")
    assert time.monotonic() - began < 20
    assert "secret" not in str(caught.value)
