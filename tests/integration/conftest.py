"""Integration tests, which use only servers that they start on the loopback interface."""

from tests.browser.conftest import browser as browser
from tests.browser.conftest import visit as visit
