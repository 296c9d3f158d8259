from playwright.sync_api import expect

from tests.browser.driver import run_server_process
from tests.paths import ROOT

CSV_HEADER = "id,desc_id,mass [Msun],z\n1,-1,1e9,0\n"


def test_an_upload_just_under_the_limit_arrives_whole_and_one_over_it_is_refused(visit, tmp_path):
    for name, kilobytes in (("under.csv", 29_990), ("over.csv", 30_010)):
        (tmp_path / name).write_text(CSV_HEADER + f"# {'x' * 997}\n" * kilobytes)
    command = "tests.integration.small_uploads serve --no-show --port PORT"
    with run_server_process(command, cwd=tmp_path, PYTHONPATH=str(ROOT)) as server:
        user = visit(server.url)
        user.upload_files(tmp_path / "over.csv")
        expect(user.find_text("over.csv is over 28 MB")).to_be_visible()
        user.upload_files(tmp_path / "under.csv")
        expect(user.find_text("under.csv: 1 halo in")).to_be_visible()
    (saved_path,) = (tmp_path / "galviz-workspace/uploads").glob("*/*")
    assert saved_path.read_bytes() == (tmp_path / "under.csv").read_bytes()
