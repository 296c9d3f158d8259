import shutil

import pytest
from playwright.sync_api import expect

from tests.browser.driver import BrowserSession, launch_chromium, serve_app

expect.set_options(timeout=90_000)


@pytest.fixture(scope="package")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def workspace(tmp_path_factory, forest):
    directory = tmp_path_factory.mktemp("workspace")
    forest.save(directory / "forest.nc")
    return directory


@pytest.fixture(scope="package")
def server(workspace):
    with serve_app(workspace) as server:
        yield server


@pytest.fixture
def sg256(real_data, workspace):
    shutil.copyfile(real_data / "trees/sg256.csv", workspace / "sg256.csv")
    return "sg256.csv"


@pytest.fixture
def visit(browser):
    """Open a URL in a new session. Fail on any page error, or any request to another host."""
    visitors = []

    def visit(url):
        visitors.append(BrowserSession(browser, url))
        return visitors[-1]

    yield visit
    for visitor in visitors:
        visitor.page.context.close()
        assert visitor.errors == []
