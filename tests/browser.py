"""Opening a report as a reader with no network would."""

import shutil

import pytest


def launched():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program,
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )


def open_report(browser, file):
    page, trouble = browser.new_context(offline=True).new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on(
        "request",
        lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url),
    )
    page.goto(file.as_uri())
    assert (
        page.evaluate("[...document.images].every(image => image.naturalWidth > 0)") and not trouble
    )
    return page
