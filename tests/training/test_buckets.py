"""Checkpoints on a real S3 server and a GCS emulator, both on loopback."""

import fsspec
import pytest
import torch

import distlab
import tiny_run
from buckets import bucket_server
from distlab.core.findings import BadInput
from distlab.training import CheckpointError, Checkpoints
from distlab.training.store import Store
from strict_front import strict_front


@pytest.fixture(scope="module", params=["s3", "gs"])
def server(request, tmp_path_factory):
    with bucket_server(request.param, tmp_path_factory.mktemp("server")) as running:
        yield running


def test_a_run_resumes_from_a_bucket_on_other_ranks(server, tmp_path):
    target = f"{server.scheme}://bucket/runs/first"
    distlab.launch(tiny_run.train, target, 4, ranks=2, device="cpu")
    unbroken = pytest.approx(tiny_run.train(tmp_path, 6)[1], abs=1e-4)  # on other threads
    assert tiny_run.train(target, 6) == (4, unbroken)
    assert [name[:13] for name in Store(target).names()] == [
        f"step-0000000{step}" for step in (6, 5, 4)
    ]


@pytest.fixture
def front(server, tmp_path):
    with strict_front(server.port, tmp_path) as running:
        yield running


def save_and_resume(scheme):
    # Small parts, so that these tensors of uneven sizes make several.
    fsspec.config.conf.update(s3={"default_block_size": 5 << 20}, gs={"token": "anon"})
    saved, loaded = (
        torch.nn.ParameterList(torch.randn(size << 18) for size in (6, 7, 8, 2)) for _ in range(2)
    )
    Checkpoints(target := f"{scheme}://bucket/large", {"model": saved}).save(1)
    Checkpoints(target, {"model": loaded}).resume()
    return all(map(torch.equal, saved, loaded)), type(fsspec.filesystem(scheme)).__name__


def test_a_checkpoint_of_several_parts_goes_to_a_strict_server_over_https(server, front):
    variables = dict.fromkeys(("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST"), front.url)
    variables |= dict.fromkeys(("AWS_CA_BUNDLE", "SSL_CERT_FILE"), str(front.authority))
    # In a fresh process, since aiohttp reads the authorities once.
    run = distlab.launch(save_and_resume, server.scheme, ranks=1, device="cpu", env=variables)
    client = {"s3": "S3FileSystem", "gs": "ExtendedGcsFileSystem"}[server.scheme]
    assert run.results == [(True, client)]
    assert max(map(len, front.parts.values())) >= 3


@pytest.mark.parametrize("server", ["s3"], indirect=True)
@pytest.mark.parametrize(
    ("variables", "settings", "refusal"),
    [
        ({"AWS_REQUEST_CHECKSUM_CALCULATION": "when_supported"}, {}, "trailing checksums"),
        ({"AWS_PROFILE": "own"}, {}, "trailing checksums"),
        ({}, {"profile": "own"}, "trailing checksums"),
        ({}, {"config_kwargs": {"request_checksum_calculation": "when_supported"}}, "checksums"),
        ({}, {"fixed_upload_size": False, "default_block_size": 5 << 20}, "the same length"),
    ],
)
def test_a_users_own_s3_settings_win(front, variables, settings, refusal, tmp_path, monkeypatch):
    (file := tmp_path / "config").write_text(
        "[profile own]\nrequest_checksum_calculation = when_supported\n"
        "aws_access_key_id = dummy\naws_secret_access_key = dummy\n"
    )
    files = {"AWS_CONFIG_FILE": str(file), "AWS_CA_BUNDLE": str(front.authority)}
    for name, value in (files | variables).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(fsspec.config.conf, "s3", settings | {"endpoint_url": front.url})
    with pytest.raises(OSError, match=refusal), Store("s3://bucket/own").write("a") as upload:
        for mebibytes in (6, 7, 1):
            upload.write(bytes(mebibytes << 20))


def test_an_aws_profile_that_does_not_exist_is_named(monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "absent")
    with pytest.raises(BadInput, match=r"s3://bucket/a can't be opened: .*absent"):
        Store("s3://bucket/a")


@pytest.mark.long
def test_a_server_that_stops_in_mid_save_costs_only_that_save(server, tmp_path, monkeypatch):
    target = f"{server.scheme}://bucket/second"
    tiny_run.train(target, 2)
    write = Store.write

    def fatal(store, name):
        if name.endswith("state.json"):  # the tensors are there by now
            server.kill()
        return write(store, name)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "write", fatal)
        with pytest.raises(CheckpointError, match=f"Step 3 could not be saved in {target}"):
            tiny_run.train(target, 5)
    if server.scheme == "s3":  # gcsfs would try for another half minute
        with pytest.raises(BadInput, match="can't be written"):
            Checkpoints(target, {})
    server.start()
    assert Store(target).names()[0].startswith("step-00000003")
    assert tiny_run.train(target, 5) == (2, tiny_run.train(tmp_path, 5)[1])
    assert len(Store(target).names()) == 3
