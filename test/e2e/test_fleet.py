"""Reading from a store, and shipping to a real MinIO."""

import gzip
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from d9writer import Writer
from harness import clean_env, xtc_tail, xtc_tail_json
from stores import SPILLER, Minio, Mock, Shipper, contents, segment, spill, wait_for

MINUTE = 60_000
DAY = 24 * 60 * MINUTE


@pytest.fixture(scope="module")
def minio():
    """In memory where there is room: on a busy disk, its syncs take most of the time."""
    roomy = os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 1 << 30
    with tempfile.TemporaryDirectory(dir="/dev/shm" if roomy else None) as directory:
        with Minio(Path(directory)) as server:
            yield server


@pytest.fixture
def mock():
    with Mock() as server:
        yield server


def test_1000_segments_from_50_writers_outlive_kills_of_store_and_shipper(tmp_path, minio):
    spool, originals = tmp_path / "spool", tmp_path / "originals"
    originals.mkdir()
    writers = [subprocess.Popen([SPILLER, originals, "20", "30"],
                                env=clean_env(XTC_TAIL_SERVICE=f"service {number % 5}"))
               for number in range(50)]
    assert [writer.wait() for writer in writers] == [0] * 50
    paths = sorted(originals.iterdir())
    assert len(paths) == 1000
    spool.mkdir()

    def feed(start, end):
        """Returns with most of them delivered, so that a kill comes in mid-delivery."""
        for path in paths[start:end]:
            os.link(path, spool / path.name)
        wait_for(lambda: len(os.listdir(spool)) <= 100, 300)

    def start():
        return Shipper(spool, "--to", "s3://traces/fleet", env=minio.env)

    with start():
        feed(0, 250)
    with start() as shipper:
        feed(250, 500)
        minio.kill()
        os.link(paths[500], spool / paths[500].name)
        wait_for(lambda: "cannot deliver" in shipper.log)
        minio.start()
        feed(501, 750)
    with start() as shipper:
        feed(750, 1000)
        wait_for(lambda: not os.listdir(spool), 300)
        shipper.stop()

    assert minio.segments("fleet/") == contents(originals)
    # One more key, which sorts first, so that the listing has a second page.
    minio.put("fleet/README", b"not a segment")
    expected = xtc_tail_json("analyze", originals)
    assert xtc_tail_json("analyze", "s3://traces/fleet", env=minio.env) == expected
    assert sum(worker["polls"] for worker in expected["workers"]) == 30_000


def test_odd_names_are_signed_listed_and_selected(tmp_path, minio):
    odd = ["a b+c", "pay/ments=1%", "a  b", "é&<x>", "a\r\nX-Evil: 1", "x" * 255]
    for number, name in enumerate(odd):
        segment(service=name, host=name, boot_id=str(number)).save(tmp_path / f"{number}.d9")
    originals, url = contents(tmp_path), "s3://traces/odd one+é"
    xtc_tail("ship", tmp_path, "--to", url, "--once", env=minio.env)
    assert minio.segments("odd one+é/") == originals
    for number, name in enumerate(odd):
        assert boots(url, "--service", name, "--host", name, env=minio.env) == [str(number)]
    [key] = minio.keys("odd one+é/version=1/date=2027-01-15/service=a b+c/")
    headers = minio.request("GET", key)[0].headers
    assert (headers["x-amz-meta-boot-id"], headers["Content-Type"]) == ("0", "application/gzip")
    assert boots("s3://traces/" + key, env=minio.env) == ["0"]


def test_a_segment_larger_than_its_head_is_read_whole(tmp_path, minio):
    spill(tmp_path, 2, 20_000)
    expected = xtc_tail_json("analyze", tmp_path)
    xtc_tail("ship", tmp_path, "--to", "s3://traces/large", "--once", env=minio.env)
    assert xtc_tail_json("analyze", "s3://traces/large/", env=minio.env) == expected


@pytest.mark.parametrize("url, env, message", [
    ("s3://traces/x", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch"),
    ("s3://absent/x", {}, "NoSuchBucket"),
    ("s3://traces/nothing", {}, "no trace files found"),
])
def test_the_stores_refusal_is_named(minio, url, env, message):
    assert message in xtc_tail("analyze", url, env=minio.env | env, status=2).stderr


def boots(*argv, **options):
    workers = xtc_tail_json("analyze", *argv, **options)["workers"]
    return sorted(worker["process"] for worker in workers)


FLEET = {  # boot_id: service, host, first and last millisecond after 08:00
    "early": ("api", "web-1", 0, MINUTE),
    "long": ("api", "web-2", 2 * MINUTE, 40 * MINUTE),
    "late": ("api-2", "web-1", 30 * MINUTE, 31 * MINUTE),
    "tomorrow": ("db", "web-1", DAY, DAY + MINUTE),
}


@pytest.mark.parametrize("layout", ["v1", "v0", "flat", "local"])
def test_service_host_and_times_choose_the_same_segments_everywhere(tmp_path, mock, layout):
    for boot_id, (service, host, first, last) in FLEET.items():
        segment(first, last, boot_id, service, host).save(tmp_path / f"{boot_id}.d9")
    path, mock.page_size = tmp_path if layout == "local" else "s3://b/p", 1
    if layout != "local":
        xtc_tail("ship", tmp_path, "--to", path, "--once", "--layout", layout, env=mock.env)
    for argv, expected in {
        "": "early late long tomorrow",
        "--service api": "early long",
        "--service api-2": "late",
        "--service db": "tomorrow",
        "--host web-1 --service api": "early",
        "--since 2027-01-15T08:35:00Z": "long tomorrow",
        "--since 2027-01-15T09:10:00+01:00 --until 2027-01-15T08:20:00Z": "long",
        "--until 2027-01-15T08:01:30Z": "early",
        "--since 2027-01-16": "tomorrow",
        "--process late": "late",
    }.items():
        assert boots(path, *argv.split(), env=mock.env) == expected.split(), argv
    assert "no segment fits" in xtc_tail("analyze", path, "--host", "x", env=mock.env,
                                         status=2).stderr


def test_since_takes_an_age(tmp_path):
    spill(tmp_path)
    assert len(boots(tmp_path, "--since", "2h")) == 1
    assert "no segment fits" in xtc_tail("analyze", tmp_path, "--until", "2h", status=2).stderr
    assert "--since wants" in xtc_tail("analyze", tmp_path, "--since", "5", status=2).stderr
    assert "later than" in xtc_tail("analyze", tmp_path, "--since", "1h", "--until", "2h",
                                    status=2).stderr


def test_a_search_leaps_over_other_days_and_services(mock):
    for day in range(10, 20):
        for service in "abcde":
            for hour in range(24):
                epoch = 1_800_000_000 + (day - 15) * 86400 + (hour - 8) * 3600
                mock.objects[f"/b/version=1/date=2027-01-{day}/service={service}/time={hour:02}00/"
                             f"instance=h/boot=x/{epoch}-0.bin.gz"] = gzip.compress(
                    Writer().identify(0, f"{day}{service}{hour}").poll(0, 1, task=1).data)
    mock.page_size = 4
    assert boots("s3://b", "--service", "c", "--since", "2027-01-15T12:00:00Z", "--until",
                 "2027-01-15T13:00:00Z", env=mock.env) == ["15c11", "15c12", "15c13"]
    assert sum("list-type" in request["query"] for request in mock.requests) <= 10  # of 300 pages


@pytest.fixture
def three(tmp_path, mock):
    spill(tmp_path, 3)
    xtc_tail("ship", tmp_path, "--to", "s3://b/p", "--once", "--keep", env=mock.env)
    return xtc_tail_json("analyze", tmp_path)


def test_passing_faults_do_not_change_the_answer(mock, three):
    late = 200, b"<Error><Code>SlowDown</Code></Error>"
    mock.plan(503, late, None, "cut", None, "reset", None, None, 500)
    assert xtc_tail_json("analyze", "s3://b/p", "s3://b", env=mock.env) == three


@pytest.mark.parametrize("argv", [
    ["events"], ["strands"], ["export", "--format", "csv", "-o", "-"],
])
def test_other_analyses_read_the_store_as_they_do_the_disk(tmp_path, mock, three, argv):
    local = xtc_tail(*argv, tmp_path).stdout.replace(str(tmp_path), "s3://b/p")
    assert xtc_tail(*argv, "s3://b/p", env=mock.env).stdout == local != ""


@pytest.mark.parametrize("good_requests", [0, 2, 5])
def test_a_store_that_fails_midway_gives_no_answer(mock, three, good_requests):
    mock.plan(*[None] * good_requests, *[403] * 20)
    done = xtc_tail("analyze", "s3://b/p", env=mock.env, status=2)
    assert "HTTP 403" in done.stderr and done.stdout == ""


def test_a_long_read_takes_up_new_credentials(tmp_path_factory, mock, three):
    file = tmp_path_factory.mktemp("home") / "credentials"
    file.write_text("[default]\naws_access_key_id=old\naws_secret_access_key=s\n")

    def expire_after_the_listing(request):
        if "list-type" in request["query"]:
            file.write_text(file.read_text().replace("old", "new"))
            time.sleep(1.05)
        elif "=old/" in request["headers"]["Authorization"]:
            return 400, b"<Error><Code>ExpiredToken</Code></Error>"

    mock.fault = expire_after_the_listing
    env = mock.env | {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "",
                      "AWS_SHARED_CREDENTIALS_FILE": file}
    assert xtc_tail_json("analyze", "s3://b/p", env=env) == three


def test_an_object_that_is_gone_or_damaged_is_a_warning(mock, three):
    gone, cut, _ = sorted(mock.objects)
    mock.objects[cut] = mock.objects[cut][:-100]
    mock.fault = lambda request: request["key"] == gone and (
        404, b"<Error><Code>NoSuchKey</Code></Error>")
    log = xtc_tail("analyze", "s3://b/p", env=mock.env).stderr
    assert f"s3:/{gone}: HTTP 404 NoSuchKey; skipped" in log
    assert f"s3:/{cut}: the gzip stream is cut short at byte" in log


@pytest.mark.parametrize("body, message", [
    (b"<html></html>", "not an S3 listing"),
    (b"<ListBucketResult><Contents>", "not an S3 listing"),
    (b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>", "cut short"),
    (b"<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>same"
     b"</NextContinuationToken></ListBucketResult>", "cut short"),
])
def test_a_bad_listing_is_an_error(mock, body, message):
    mock.fault = lambda _: (200, body)
    assert message in xtc_tail("analyze", "s3://b", env=mock.env, status=2).stderr


def test_the_suggested_command_reads_the_same_segments(tmp_path, mock):
    segment(0, 900).poll(1, 800, task=2).save(tmp_path / "a.d9")
    xtc_tail("ship", tmp_path, "--to", "s3://b", "--once", env=mock.env)
    argv = ["s3://b", "--endpoint-url", mock.url, "--service", "api", "--since",
            "2027-01-15T08:00:00.000000Z"]
    assert shlex.join(argv) in xtc_tail("analyze", *argv, env=mock.env).stdout


def test_libcurl_is_not_loaded_for_local_files(tmp_path):
    spill(tmp_path)
    log = xtc_tail("analyze", tmp_path, env={"LD_DEBUG": "files"}).stderr
    assert "libz.so" in log and "libcurl" not in log
