import re

from playwright.sync_api import expect

from tests.browser.driver import serve_app
from tests.polling import wait_until


def test_only_selected_runs_move_a_move_can_be_undone_and_a_link_holds_its_run(
    visit, tree_run, forest, tmp_path
):
    def list_run_files():
        return {path.name for path in (tmp_path / "runs").iterdir()}

    (tmp_path / "runs").mkdir()
    forest.save(tmp_path / "forest.nc")
    for name in ("mine", "theirs"):
        (tmp_path / f"runs/{name}.nc").write_bytes(tree_run.to_bytes())
    with serve_app(tmp_path) as server:
        user = visit(server.url + "?lab=runs")
        expect(user.page.locator(".tabulator-row")).to_have_count(2)
        expect(user.page.get_by_role("button", name="Delete")).to_be_disabled()
        user.select_run("mine")
        user.page.get_by_placeholder("New name").fill("-")
        user.click_button("Rename")
        expect(user.page.get_by_role("alert")).to_contain_text("with a letter or a digit")
        user.page.get_by_role("button", name="Delete").dblclick()
        expect(user.find_text("Moved mine to the workspace's trash")).to_be_visible()
        assert list_run_files() == {"theirs.nc"}
        expect(user.page.locator(".tabulator-row")).to_have_count(1)
        user.click_button("Undo")
        expect(user.page.locator(".tabulator-row")).to_have_count(2)
        assert list_run_files() == {"mine.nc", "theirs.nc"}

        user.select_run("mine")
        user.click_button("Restore")
        expect(user.page).to_have_url(re.compile("run=mine"))
        user.page.go_back()
        expect(user.page.get_by_role("button", name="Restore")).to_be_visible()
        user.page.go_forward()
        expect(user.page).to_have_url(re.compile("run=mine"))
        user.page.reload()
        expect(user.find_text(tree_run.headline())).to_be_visible()
        user.find_field("Merger trees").select_option("forest.nc")
        expect(user.find_text("8,000 halos")).to_be_visible()
        expect(user.page.locator(".warning")).to_be_hidden()
        user.enter_text("Epochs", "7")
        expect(user.page.locator(".warning")).to_contain_text("earlier run, with Epochs 15")
    expect(user.find_text("The connection to galviz is lost")).to_be_visible()


def test_a_late_reply_to_back_adds_no_history_entry(visit, server):
    user, buffered_messages, is_buffering = visit(None), [], False

    def relay_messages(socket):
        socket.connect_to_server().on_message(
            lambda message: (
                buffered_messages.append((socket, message))
                if is_buffering
                else socket.send(message)
            )
        )

    user.page.route_web_socket(re.compile("/ws"), relay_messages)
    user.open_url(server.url + "?lab=runs")
    user.click_button("Trees")
    expect(user.page).to_have_url(re.compile("lab=trees"))
    history_length, is_buffering = user.page.evaluate("history.length"), True
    user.page.go_back()
    wait_until(
        lambda: (
            user.page.title()
            and any('["lab","runs"]' in str(text) for _, text in buffered_messages)
        )
    )
    user.page.go_forward()
    for socket, message in buffered_messages:
        socket.send(message)
    is_buffering = False
    user.select_tab("Training")
    expect(user.page).to_have_url(re.compile("tab=Training"))
    assert user.page.evaluate("history.length") == history_length
