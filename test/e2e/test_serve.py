"""`xtc-tail serve`: its range queries, and what it refuses."""

import random
import socket

import pytest
from d9writer import MS, Writer
from harness import xtc_tail
from pages import report, served, story

START, LENGTH, TASK, COUNT, TOTAL, FROM, UNTIL = 0, 1, 2, 7, 8, 9, 10


def polls_in(server, view, **query):
    answer = server.api("marks", view=view["view"], **query)["marks"]
    [track] = [index for index, each in enumerate(view["tracks"]) if each["kind"] == "polls"]
    return [mark if len(mark) > COUNT else
            mark + [1, mark[LENGTH], mark[START], mark[START] + mark[LENGTH]]
            for mark in answer.get(str(track), [])]


def test_a_range_keeps_each_pixels_worst_poll_and_loses_none(tmp_path):
    dice, writer, polls, now = random.Random(7), Writer().identify(0), [], 0
    for _ in range(6000):
        length, task = int(dice.paretovariate(1.2) * 2000), dice.randint(1, 3)
        polls.append((now, length, task))
        writer.poll(now / MS, (now + length) / MS, task)
        now += length + dice.randint(1, 9000)
    with served(writer.save(tmp_path / "t.bin")) as server:
        view = server.api("outline")
        for _ in range(60):
            start = dice.randint(-MS, now)
            end, pixels = start + int(10 ** dice.uniform(2, 8.3)), dice.choice([1, 7, 100, 1500])
            only = dice.choice([{}, {"task": 2}])
            touching = [poll for poll in polls if poll[0] <= end and poll[0] + poll[1] >= start
                        and poll[2] == only.get("task", poll[2])]
            marks = polls_in(server, view, **{"from": start}, until=end, pixels=pixels, **only)
            assert len(marks) <= pixels + 2
            for mark in marks:
                own, touching = touching[:mark[COUNT]], touching[mark[COUNT]:]
                assert tuple(mark[:3]) == max(own, key=lambda poll: poll[1])
                assert mark[TOTAL] == sum(poll[1] for poll in own)
                assert (mark[FROM], mark[UNTIL]) == (own[0][0], own[-1][0] + own[-1][1])
                assert own[-1][0] - own[0][0] <= (end - start) / pixels
            assert not touching


def test_a_wait_counts_only_for_its_part_of_a_range(tmp_path):
    with served(story().save(tmp_path / "t.bin")) as server:
        view = server.api("outline")
        answer = server.api("marks", view=view["view"], **{"from": int(97.5 * MS)},
                            until=120 * MS, pixels=9, stacks=1)
        whole = {"view": view["view"], "from": 0, "until": 400 * MS, "pixels": 9}
        assert server.api("marks", **whole, stacks=0) == server.api("marks", **whole)
    [[wait]] = answer["marks"].values()
    assert wait[TOTAL] == MS // 2
    assert sorted(frame[0] for frame in answer["names"]["frames"].values()) == [
        "fsync", "handle", "main"]


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root" / "a").mkdir(parents=True)
    story(service="secret", boot_id="outside").save(tmp_path / "outside.bin")
    story().save(tmp_path / "root" / "a" / "1.bin")
    story(boot_id="two").save(tmp_path / "root" / "ab.bin")
    (tmp_path / "root" / "junk").write_text("not a trace")
    (tmp_path / "root" / "link.bin").symlink_to(tmp_path / "outside.bin")
    (tmp_path / "root" / "up").symlink_to(tmp_path)
    return tmp_path / "root"


def test_a_trace_is_a_file_a_directory_or_a_process(root):
    with served(root) as server:
        for trace, names in [("a/1.bin", ["one"]), ("a", ["one"]), ("two", ["two"]),
                             (["one", "/ab.bin"], ["one", "two"]), ([], ["one", "two"])]:
            processes = server.api("outline", trace=trace)["processes"]
            assert sorted(process["name"] for process in processes) == names
        listing = server.api("traces")
        assert [problem["file"] for problem in listing["problems"]] == ["junk"]
        assert server.request("/api/outline?trace=junk")[0] == 422


def test_nothing_outside_the_path_is_served(root):
    with served(root) as server:
        assert "secret" not in str(server.api("traces")) + str(server.api("outline"))
        for trace in "../outside.bin", "link.bin", "up", "outside", root.parent / "outside.bin":
            assert server.request(f"/api/outline?trace={trace}")[0] == 404
        assert server.request("/a/1.bin")[0] == 404


@pytest.mark.parametrize("link, target", [
    ("a/1.bin", "private/1.bin"), ("a/1.bin", "private"), ("a", "private")])
def test_a_link_made_after_a_trace_was_opened_is_not_followed(root, link, target):
    (root.parent / "private").mkdir()
    story("secret").save(root.parent / "private" / "1.bin")
    with served(root) as server:
        view = server.api("outline", trace="a")["view"]
        (root / link).rename(root.parent / "former")
        (root / link).symlink_to(root.parent / target)
        status, body = server.request(f"/api/findings?view={view}")
        assert status == 422 and b"secret" not in body


def test_a_path_may_itself_be_a_link_or_lie_in_another(root):
    with served(f"{root}/a//", root / "ab.bin", root / "link.bin", root) as server:
        names = [process["name"] for process in server.api("outline")["processes"]]
    assert sorted(names) == ["one", "outside", "two"]


def test_nothing_outside_a_report_is_served(root):
    folder = report(root / "ab.bin", root.parent / "r")
    (folder / "link").symlink_to(root.parent / "outside.bin")
    (folder / "up").symlink_to(root.parent)
    with served(folder) as server:
        assert server.request("/") == (200, (folder / "report.html").read_bytes())
        assert server.request("/slices/finding-1.bin.gz")[0] == 200
        for path in ("/../outside.bin", "/%2e%2e/outside.bin", "/slices/..%2f..%2foutside.bin",
                     "/link", "/up/outside.bin", "/slices", f"/{root.parent}/outside.bin",
                     "/" + "x" * 300):
            assert server.request(path)[0] == 404, path


def test_only_known_hosts_and_methods_are_answered(root):
    with served(root, "--allow-host", "box.example,other") as server:
        for host in "localhost:1", "LOCALHOST", "127.0.0.1", "[::1]:80", "box.example:8", "other":
            assert server.request("/", host=host)[0] == 200, host
        for host in ("evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "",
                     "localhost:1@evil.example", "[::1", "box", "x" * 300):
            assert server.request("/api/traces", host=host)[0] == 403, host
        assert server.request("/", "POST")[0] == 405
        assert server.request("/", "HEAD") == (200, b"")


def test_odd_queries_get_an_answer(root):
    with served(root) as server:
        marks = f"/api/marks?view={server.api('outline')['view']}"
        for query, status in [
                ("", 400), ("&from=x&until=1&pixels=1", 400),
                ("&from=0&until=1&pixels=1&task", 400),
                ("&from=9&until=1&pixels=0&tracks=,,x,99999,-1", 200),
                (f"&from=-{2**63}&until={2**63 - 1}&pixels=1", 200),
                (f"&from={2**63 - 1}&until=-{2**63}&pixels={2**63}&stacks&text=%ff", 200)]:
            assert server.request(marks + query)[0] == status, query
        assert server.request("/api/findings?view=1")[0] == 410


def test_errors_name_their_cause(root):
    with served(root), socket.create_server(("127.0.0.1", 0)) as taken:
        for argv, message in [([root, "--port", taken.getsockname()[1]], "already in use"),
                              ([root, "--port", 70000], "65535"), ([], "no trace given"),
                              ([root, "--bind", "nowhere"], "takes an address"),
                              ([root / "gone"], "No such file")]:
            assert message in xtc_tail("serve", *argv, status=2).stderr
