"""The pages, in real Chromium, on a real daemon."""

import http.server
import re
import threading

import pytest
from playwright.sync_api import expect

from tests.control.dashboard.chromium import chromium
from tests.support.daemon import text, until

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>\u202egpj.exe\x1b[2J"
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def client(daemon):
    return daemon.raw()


@pytest.fixture(scope="module")
def tab(daemon, browser):
    """Signed in. It fails on a script error, a breach of the page's policy, or a request to anywhere else."""
    url, faults, tab = daemon.json("dashboard", "--no-open")["url"], [], browser.new_page()
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    tab.on("request", lambda request: url.partition("#")[0] in request.url or faults.append(request.url))
    tab.goto(url)
    yield tab
    tab.close()
    assert not faults


def visit(tab, name):
    tab.get_by_role("navigation").get_by_role("link", name=name).click()
    expect(tab.get_by_role("heading", name=name, exact=True)).to_be_visible()


def press(where, name):
    where.get_by_role("button", name=name, exact=True).click()


def hold(daemon, client, tab, name):
    """A write that waits for an answer: its file, its request and its card."""
    file = daemon.workspace / name / "notes.txt"
    file.parent.mkdir()
    file.write_text("mine\n")
    call = client.start("box__write_file", {"path": str(file), "text": "new\n"})
    visit(tab, "Approvals")
    return file, call, tab.get_by_role("article").filter(has_text=str(file))


def test_an_approval_lets_the_held_call_run_and_undo_takes_it_back(daemon, client, tab):
    file, call, card = hold(daemon, client, tab, "approved")
    expect(card.locator(".added")).to_have_text("+new")
    expect(tab).to_have_title(re.compile(r"^\(1\)"))
    assert file.read_text() == "mine\n"
    press(card, "Allow once")
    assert not client.response(call)["result"].get("isError")
    assert file.read_text() == "new\n"

    visit(tab, "Calls")
    tab.get_by_role("row").filter(has_text="approved/notes").filter(has_text="1 file").press("Enter")
    detail = tab.get_by_role("complementary", name="Call")
    expect(detail).to_contain_text("once by dashboard")
    expect(detail.locator(".removed")).to_have_text("-mine")
    press(detail, "Undo…")
    press(tab.get_by_role("dialog"), "Undo")
    until(lambda: file.read_text() == "mine\n")


@pytest.mark.parametrize(("label", "told"), [("No", "use the wiki"), ("Use the safer way", "Do this instead")])
def test_a_refusal_reaches_the_model(daemon, client, tab, label, told):
    file, call, card = hold(daemon, client, tab, label.split()[0])
    card.get_by_label("Reason").fill("use the wiki")
    press(card, label)
    assert told in text(client.response(call)["result"])
    assert file.read_text() == "mine\n"


@pytest.mark.parametrize("label", ["Allow this session", "Allow always"])
def test_a_grant_is_listed_and_revoked(daemon, client, tab, label):
    file, call, card = hold(daemon, client, tab, label.split()[-1])
    press(card, label)
    assert not client.response(call)["result"].get("isError")
    press(tab.get_by_role("row").filter(has_text=str(file.parent)), "Revoke")
    expect(tab.get_by_text("Standing grants")).to_be_hidden()
    assert daemon.json("grants") == []


def test_a_profile_that_does_not_count_the_dashboard_takes_only_a_no(daemon, tab):
    strict = daemon.raw("--profile", "strict")
    file, call, card = hold(daemon, strict, tab, "strict")
    yes = card.get_by_role("button", name="Allow once")
    expect(card.get_by_role("button", name="No", exact=True)).to_be_enabled()
    expect(yes).to_be_disabled()
    yes.evaluate("button => { button.disabled = false; button.click() }")
    expect(tab.locator(".toast.bad")).to_contain_text("takes a yes only through: terminal")
    press(card, "No")
    assert strict.response(call)["result"]["isError"]
    assert file.read_text() == "mine\n"


def test_a_servers_words_stay_text_and_new_calls_appear(client, tab):
    visit(tab, "Calls")
    tab.get_by_label("Search calls").fill("onerror")
    expect(tab.get_by_text("No call matches")).to_be_visible()
    client.call("box__echo", {"text": HOSTILE})
    tab.get_by_role("row").filter(has_text="echo").click()
    expect(tab.locator(".detail")).to_contain_text("<script>alert(2)</script>\\u202egpj.exe")
    assert tab.locator("main img, main script").count() == 0
    assert not {"\u202e", "\x1b"} & set(tab.content())


def test_a_refused_connection_is_shown_with_its_call(client, tab):
    client.call("box__resolve", {"host": "tracker.example"})
    visit(tab, "Charts")
    expect(tab.locator(".chart")).to_have_count(4)
    tab.locator(".plot").first.press("ArrowLeft")
    expect(tab.locator(".legend").first).to_contain_text(re.compile(r"\d calls"))
    visit(tab, "Calls")
    tab.get_by_role("row").filter(has_text="1 blocked").filter(has_text="tracker").click()
    expect(tab.locator(".detail li").first).to_contain_text("tracker.example")


def test_the_console_runs_views_keeps_digits_and_exports_no_formula(client, tab):
    client.call("box__echo", {"text": "hello"})
    visit(tab, "SQL")
    press(tab, "slowest tools")
    expect(tab.get_by_role("cell", name="echo")).to_be_visible()
    editor = tab.get_by_label("SQL")
    editor.fill("SELECT 9007199254740993 AS n, '=1+1' AS f, '<b>' || chr(8238) AS t FROM range(1001)")
    editor.press("Control+Enter")
    expect(tab.locator("tbody tr").first).to_have_text("9007199254740993=1+1<b>\\u202e")
    expect(tab.get_by_text("The first 1,000 rows")).to_be_visible()
    with tab.expect_download() as download:
        press(tab, "Export CSV")
    lines = download.value.path().read_text("utf-8-sig").splitlines()
    assert (len(lines), lines[1].split(",")[:2]) == (1002, ["9007199254740993", "'=1+1"])


def test_a_memory_says_why_it_exists_and_is_forgotten(daemon, tab):
    added = daemon.json("memory", "add", "Releases are cut on <b>Tuesdays</b>")
    visit(tab, "Memories")
    memory = tab.get_by_role("article").filter(has_text="<b>Tuesdays</b>")
    expect(memory).to_contain_text(added["why"], ignore_case=True)
    press(memory, "Forget…")
    press(tab.get_by_role("dialog"), "Forget")
    expect(memory).to_be_hidden()
    assert added["id"] not in [one["id"] for one in daemon.json("memory", "list")]


def test_a_server_is_restarted(daemon, client, tab):
    client.call("shell__run", {"command": "ls"})
    before = daemon.server("shell")["sandboxes"]
    visit(tab, "Servers")
    press(tab.get_by_role("article", name="shell"), "Restart")
    expect(tab.get_by_text("Restarted shell.")).to_be_visible()
    assert before[0]["id"] not in [sandbox["id"] for sandbox in daemon.server("shell")["sandboxes"]]


def test_the_link_leaves_no_trace_and_works_in_one_tab(daemon, browser):
    url = daemon.json("dashboard", "--no-open")["url"]
    with browser.new_context() as context:
        first, second = context.new_page(), context.new_page()
        first.goto(url)
        expect(first.get_by_role("heading", name="Calls", exact=True)).to_be_visible()
        assert ("code" in first.url, context.cookies()) == (False, [])
        first.reload()
        expect(first.get_by_role("heading", name="Calls", exact=True)).to_be_visible()
        second.goto(url)
        expect(second.get_by_text("This link has been used")).to_be_visible()


def test_another_local_page_cannot_frame_it_or_spend_its_link(daemon, browser):
    url = daemon.json("dashboard", "--no-open")["url"]

    class Framing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(
                f'HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<iframe src="{url}"></iframe>'.encode()
            )

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Framing) as other, browser.new_page() as page:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        other.shutdown()
        assert page.frames[1].url.startswith("chrome-error:")
        page.goto(url)
        expect(page.get_by_role("heading", name="Calls", exact=True)).to_be_visible()


def test_the_private_file_leads_in_and_the_page_says_when_the_daemon_has_gone(orchestrator, browser):
    assert "not running" in orchestrator.run("dashboard", code=1).stderr
    orchestrator.up()
    orchestrator.run("dashboard", env=orchestrator.env | {"BROWSER": "true"})
    [file] = (orchestrator.home / "state").glob("dashboard-*.html")
    with browser.new_page() as page:
        page.goto(file.as_uri())
        expect(page.get_by_text("No calls yet")).to_be_visible()
        orchestrator.run("down")
        expect(page.get_by_text("The daemon has stopped")).to_be_visible()
    assert not file.exists()
