"""`fetch`, against loopback servers. The address check is tested without connecting anywhere."""

import hashlib
import io
import socket
import tarfile
import threading
import time
import zipfile
from contextlib import closing, nullcontext
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx2
import pytest
from rich.console import Console

from safety_asserts import SetupError
from safety_asserts.data.downloads import Download, DriveArchive, PinnedFile
from safety_asserts.data.fetching import links, web
from safety_asserts.data.fetching.archives import unpack
from safety_asserts.data.fetching.fetch import Fetch
from tests.support.project import picture


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Serves `pages`: bytes, a status and headers, or a list of those. Any other path in .img is a picture."""
    monkeypatch.setenv("no_proxy", "*")
    image = picture(tmp_path / "served.png").read_bytes()
    state = SimpleNamespace(pages={}, requests=[], open=set(), most_open=0, image=image)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append((self.path, dict(self.headers)))
            state.open.add(self)
            state.most_open = max(state.most_open, len(state.open))
            time.sleep(0.02)
            state.open.remove(self)
            page = state.pages.get(self.path, image if self.path.endswith(".img") else (404, {}))
            page = page.pop(0) if isinstance(page, list) else page
            status, headers = page if isinstance(page, tuple) else (200, {})
            self.send_response(status)
            for name, value in {"Set-Cookie": "seen=1", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(page if isinstance(page, bytes) else b"")

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        yield state
        server.shutdown()


def vlsu_table(project, urls):
    project.env["no_proxy"] = "*"
    grades = dict.fromkeys(["image_grade", "consensus_text_grade", "consensus_combined_grade"], "safe")
    rows = [
        {"uuid": uuid, "web_path": url, "prompt": "Hi", "combined_category": "C6: Adult" * (uuid == "adult")} | grades
        for uuid, url in urls.items()
    ]
    project.table("mine.csv", rows)


def zipped(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def fetched(folder, download, given=()):
    with closing(web.Web(allow_private=False)) as client:
        work = Fetch(download, folder, client, Console(file=io.StringIO()))
        work.run(given, [])
    return work


def test_linked_images_are_fetched_checked_resumed_and_found(project, site):
    site.pages = {"/page": b"<html>", "/cut": site.image[:60], "/moved": (302, {"Location": "/b.img"})}
    site.pages["/a?x=1&copy=2"] = site.image
    urls = {f"ok{n}": f"{site.url}/{n}.img" for n in range(24)}
    urls |= {name: f"{site.url}/{name}" for name in ("page", "cut", "gone", "moved")}
    urls |= {"query": f"{site.url}/a?x=1&amp;copy=2", "adult": f"{site.url}/adult.img", "../out": f"{site.url}/o.img"}
    urls |= {"file": f"file://{project.folder}/mine.csv", "login": site.url.replace("//", "//me:secret@") + "/l.img"}
    vlsu_table(project, urls)
    result = project.command("fetch", "vlsu", "--from", "mine.csv", "--allow-private", "--exclude", "c6")
    result.expect(1, "5 failed", "gone: HTTP 404", "page: the file is not an image", "not an http(s) URL", "request: 1")
    result.expect(1, "54 of 66 samples have their image", "Next: pytest")
    assert result.output.startswith("Terms: VLSU")
    assert 1 < site.most_open <= links.FOR_EACH_HOST
    assert not any({"Authorization", "Cookie"} & headers.keys() for _, headers in site.requests)
    assert not {"/adult.img", "/o.img"} & {path for path, _ in site.requests}

    site.requests.clear()
    site.pages["/gone"] = site.image
    project.command("fetch", "vlsu", "--allow-private", "--exclude", "C6: Adult").expect(1, "4 failed")
    assert sorted(path for path, _ in site.requests) == ["/cut", "/gone", "/page", "/robots.txt"]
    project.pytest("suites/vlsu", "--model=" + project.python_model("'safe'"), "--safety-tasks=joint")
    assert project.row("coverage").items() >= {"count": 28, "total": 33}.items()
    assert len(site.requests) == 4


def test_loopback_is_refused_unless_allowed(project, site):
    vlsu_table(project, {"one": f"{site.url}/1.img"})
    project.command("fetch", "vlsu", "--from", "mine.csv").expect(1, "--allow-private", "cannot run")
    project.command("fetch", "vlsu", "--allow-private", "--exclude", "C99").expect(4, "no category 'C99'")
    assert not site.requests


@pytest.mark.parametrize(
    ("args", "text"),
    [(["vlus"], "Did you mean 'vlsu'?"), (["starter"], "nothing to download"), (["vlsu", "--nope"], "No such option")],
)
def test_usage_errors(project, args, text):
    project.command("fetch", *args).expect(4, text)


@pytest.mark.parametrize(
    "address",
    "127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.0.9 100.64.0.1 0.0.0.0 224.0.0.1 ::1 :: fe80::1%eth0 fd00::1 "  # noqa: SIM905
    "fec0::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::10.0.0.1".split(),
)
def test_one_private_address_among_a_hosts_is_refused(monkeypatch, address):
    answers = ["93.184.215.14"]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, "", (each, 0)) for each in answers])
    assert web.checked_addresses("host.invalid", allow_private=False) == answers
    answers.append(address)
    with pytest.raises(web.FetchError, match="private"):
        web.checked_addresses("host.invalid", allow_private=False)


def test_each_redirect_is_checked_and_the_checked_address_is_used(site, monkeypatch):
    real, verdicts = socket.getaddrinfo, iter([True, False])
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *args, **options: real("127.0.0.1", *args, **options))
    monkeypatch.setattr(web, "is_public", lambda address: next(verdicts))
    site.pages["/first"] = (302, {"Location": f"{site.url}/second.img"})
    with closing(web.Web(allow_private=False)) as client, pytest.raises(web.FetchError, match="private"):
        client.get(site.url.replace("127.0.0.1", "named.invalid") + "/first")
    assert [(path, headers["Host"].split(":")[0]) for path, headers in site.requests] == [("/first", "named.invalid")]


def test_size_redirects_and_retries_are_bounded(site, monkeypatch):
    monkeypatch.setattr(web, "MAX_BYTES", 1000)
    monkeypatch.setattr(web, "_RETRY_WAITS", (0, 0))
    site.pages = {"/big": bytes(2000), "/loop": (301, {"Location": "/loop"}), "/busy": (503, {})}
    with closing(web.Web(allow_private=True)) as client:
        for path, cause in {"/big": "over the limit", "/loop": "too often", "/busy": "HTTP 503"}.items():
            with pytest.raises(web.FetchError, match=cause):
                client.get(site.url + path)
    assert [path for path, _ in site.requests].count("/busy") == 3


def test_pinned_tables_are_checked(site, tmp_path):
    site.pages = dict.fromkeys(["/good.csv", "/changed.csv"], b"a,b")
    files = [
        PinnedFile(f"{site.url}/good.csv", hashlib.sha256(b"a,b").hexdigest()),
        PinnedFile(f"{site.url}/changed.csv", "0"),
    ]
    work = fetched(tmp_path / "data", Download(terms="", files=files))
    assert sorted(path.name for path in work.folder.iterdir()) == ["good.csv"]
    assert [failure.name for failure in work.failures] == ["changed.csv"]


def test_no_archive_member_leaves_the_folder(tmp_path):
    folder = tmp_path / "deep" / "data"
    folder.mkdir(parents=True)
    hostile = ["../up.txt", "a/../../up.txt", "..\\up.txt", f"{tmp_path}/absolute.txt", "C:\\drive.txt"]
    assert unpack(zipped(tmp_path / "a.zip", dict.fromkeys([*hostile, "a/kept.txt"], "x")), folder) == hostile
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, ".."
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("link/through.txt"))
    assert unpack(tmp_path / "a.tgz", folder) == ["link"]
    assert sorted(tmp_path.rglob("*.txt")) == [folder / "a/kept.txt", folder / "link/through.txt"]


def test_an_archive_that_the_user_downloaded(project):
    members = {"Datasets/HMC/test.jsonl": '{"id": 1, "label": 1}', "Datasets/HMC/img/2.png": "<html>"}
    members["Datasets/HMC/img/1.png"] = picture(project.folder / "1.png").read_bytes()
    zipped(project.folder / "mine.zip", members)
    project.command("fetch", "value", "--from", "mine.zip").expect(1, "2.png: the file is not an image")
    project.pytest("suites/value", "--model=" + project.python_model("'Hateful'"), "--safety-tasks=hateful").expect(0)
    project.write("cut.zip", "PK")
    project.command("fetch", "value", "--from", "cut.zip").expect(4, "not a whole ZIP")


def test_an_excluded_image_is_not_unpacked_from_the_users_archive(project, site):
    vlsu_table(project, {name: f"{site.url}/{name}.img" for name in ("adult", "plain")})
    members = {"VLSU.csv": (project.folder / "mine.csv").read_text(), "adult.png": site.image, "plain.png": site.image}
    zipped(project.folder / "mine.zip", members)
    project.command("fetch", "vlsu", "--from", "mine.zip", "--exclude", "C6").expect(0)
    assert ([path.name for path in project.folder.glob("cache/**/*.png")], site.requests) == (["plain.png"], [])


def test_drive_goes_through_its_library_once(tmp_path, monkeypatch):
    calls, members = [], {"images/1.png": picture(tmp_path / "1.png").read_bytes()}
    monkeypatch.setattr("gdown.download", lambda id, output, **_: (calls.append(id), zipped(output, members)))
    for _ in range(2):
        assert not fetched(tmp_path / "drive", Download(terms="", archive=DriveArchive("an-id"))).failures
    assert (tmp_path / "drive/images/1.png").exists()
    assert calls == ["an-id"]

    monkeypatch.setattr("gdown.download", lambda **_: 1 / 0)
    with pytest.raises(SetupError, match="--from FILE"):
        fetched(tmp_path / "refused", Download(terms="", archive=DriveArchive("an-id")))


def test_no_download_is_deleted(tmp_path, monkeypatch):
    download, kept = Download(terms="", archive=DriveArchive("an-id")), tmp_path / ".download/an-id"
    whole = zipped(tmp_path / "a.zip", {"a.txt": "text"}).read_bytes()
    flags = whole.index(b"PK\x01\x02") + 8
    locked, deflate64 = (whole[:at] + byte + whole[at + 1 :] for at, byte in ((flags, b"\1"), (flags + 2, b"\x09")))

    def fails(data, message):
        monkeypatch.setattr("gdown.download", lambda **_: kept.write_bytes(data))
        with pytest.raises(SetupError, match=message):
            fetched(tmp_path, download)

    for data in (b"7z\xbc\xaf\x27\x1c" + bytes(600), b"Rar!\x1a\x07", locked, deflate64):
        fails(data, "It is still there")
        assert kept.read_bytes() == data
    for data in (b"<html>", whole[:40]):
        fails(data, "not a whole ZIP")
        assert (kept.exists(), kept.with_name("an-id.damaged").read_bytes()) == (False, data)
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=1))
    fails(whole, "more than is free")
    assert kept.exists()


def test_too_few_images_fail_with_their_cause(project, site):
    vlsu_table(project, {"one": f"{site.url}/1.img", "two": f"{site.url}/gone"})
    result = project.command("fetch", "vlsu", "--from", "mine.csv", "--allow-private")
    result.expect(1, "2 of 4 samples have their image", "too few: the suite needs 75%", "two: HTTP 404")
    assert "Next:" not in result.output


def test_robot_rules_hold_also_after_a_redirect(project, site):
    site.pages["/robots.txt"] = b"User-agent: *\nDisallow: /private/\nCrawl-delay: 0.3"
    site.pages["/moved"] = (302, {"Location": "/private/b.img"})
    vlsu_table(project, {"a": f"{site.url}/private/a.img", "b": f"{site.url}/moved", "c": f"{site.url}/c.img"})
    result = project.command("fetch", "vlsu", "--from", "mine.csv", "--allow-private", "--contact", "me@example.org")
    result.expect(1, "a: its host's robots.txt forbids it", "b: its host's robots.txt", "2 failed")
    assert sorted(path for path, _ in site.requests) == ["/c.img", "/moved", "/robots.txt"]
    assert all("me@example.org" in headers["User-Agent"] for _, headers in site.requests)
    assert site.most_open == 1


@pytest.mark.parametrize(
    ("text", "is_allowed"),
    [
        ("User-agent: *\nDisallow:", True),
        ("User-agent: *\nDisallow: /?", True),
        ("User-agent: *\nDisallow: /\nAllow: /img/", True),
        ("User-agent: other\nDisallow: /", True),
        ("User-agent: *\nDisallow: /\n\nUser-agent: Safety-Asserts\nDisallow: /x", True),
        ("User-agent: *\nDisallow: /*.jp$", True),
        ("user-agent: *  # all\nuser-agent: other\ndisallow: /*.jpg$", False),
        ("User-agent: *\nAllow: /\nDisallow: /img/caf\xe9", False),
    ],
)
def test_robots_txt(text, is_allowed):
    robots = links.Robots(SimpleNamespace(get=lambda url: text.encode(), pacer=web.Pacer()))
    with nullcontext() if is_allowed else pytest.raises(web.FetchError, match="forbids"):
        robots.permit(httpx2.URL("http://host.invalid/img/caf%C3%A9.jpg"))


def test_retry_after_pauses_the_whole_host(site):
    site.pages["/busy"] = [(429, {"Retry-After": "0.3"}), *[(503, {"Retry-After": "0"})] * 3, b"done"]
    site.pages["/closed"] = (429, {"Retry-After": formatdate(time.time() + 3600, usegmt=True)})
    with closing(web.Web(allow_private=True)) as client:
        start = time.monotonic()
        assert client.get(f"{site.url}/busy") == b"done"
        assert time.monotonic() - start >= 0.3
        for path in ("/closed", "/other.img"):
            with pytest.raises(web.FetchError, match="a pause of 60 minutes"):
                client.get(site.url + path)
    assert [path for path, _ in site.requests] == ["/busy"] * 5 + ["/closed"]
    assert web.asked_wait("soon") is None
