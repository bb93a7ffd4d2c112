"""Test the HTML report in headless Chromium."""

import os
from shutil import which

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from error_ledger.reports.formats import render, save_report
from error_ledger.reports.retro import retro

OFFLINE_FLAGS = (
    "--disable-quic --disable-background-networking --disable-component-update --disable-sync --no-first-run"
)


@pytest.fixture(scope="module")
def browser():
    chromium, driver = which("chromium") or which("chromium-browser"), which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH (Debian: chromium, chromium-driver)")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in ["--headless", "--disable-gpu", *OFFLINE_FLAGS.split(), *["--no-sandbox"] * is_root]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def open_report(browser, tmp_path):
    def load_page(report, width=1280, scheme="light"):
        save_report(report, str(path := tmp_path / "retro.html"))
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        browser.get(path.as_uri())
        return browser

    yield load_page
    # The log contains script errors and Content Security Policy violations.
    assert browser.get_log("browser") == []


def get_visible_problem_names(page):
    return [name.text for name in page.find_elements(By.CSS_SELECTOR, "#problems tbody tr:not([hidden]) strong")]


def has_horizontal_overflow(page):
    return page.execute_script("return document.documentElement.scrollWidth > innerWidth")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (1280, "dark"), (360, "light"), (360, "dark")])
def test_page_fits_viewport_follows_color_scheme_and_makes_no_requests(team_ledger, open_report, width, scheme):
    page = open_report(retro(team_ledger, problems=500), width, scheme)
    assert not has_horizontal_overflow(page)
    red_channel = int(
        page.find_element(By.TAG_NAME, "body").value_of_css_property("background-color")[5:].split(",")[0]
    )
    assert (red_channel > 128) == (scheme == "light")
    assert page.execute_script("return performance.getEntriesByType('resource')") == []
    assert all(page.find_element(By.ID, chart).size["height"] > 150 for chart in ("trend", "heatmap"))


def test_chart_values_sum_to_total(team_ledger, open_report):
    report = retro(team_ledger, "recurrence")
    page = open_report(report)
    get_texts_script = "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)"
    assert (
        sum(int(title.split()[-3]) for title in page.execute_script(get_texts_script, "#trend rect title"))
        == report.total
    )
    assert sum(int(text or 0) for text in page.execute_script(get_texts_script, "#heatmap g text")) == report.total


def test_search_matches_chinese_and_multiple_words(team_ledger, open_report):
    page = open_report(retro(team_ledger, problems=500))
    search = page.find_element(By.ID, "search")
    for query, expected_names in (
        ("并发", ["glm_concurrency"]),
        ("codex_home TOKEN", ["codex_login_expired"]),
        ("zzz", []),
    ):
        search.clear()
        search.send_keys(query)
        assert get_visible_problem_names(page) == expected_names


def test_problem_table_sorts_numerically_and_expands_to_all_rows(ledger_factory, open_report):
    page = open_report(
        retro(ledger_factory(*({"recurrence": f"p{n}"} for n in range(1, 21) for _ in range(n))), problems=500)
    )
    assert get_visible_problem_names(page)[:2] == ["p20", "p19"]
    page.find_element(By.ID, "show-all").click()
    page.find_element(By.CSS_SELECTOR, "[data-key=count]").click()
    assert get_visible_problem_names(page) == [f"p{n}" for n in range(1, 21)]


def test_stored_text_is_escaped_and_long_text_does_not_overflow(ledger_factory, open_report):
    text = "\"'></td></script><img src=x>{{ 7*7 }}" + "长" * 40 + "x" * 300
    fields = ("what", "resolution", "provider", "recurrence", "category", "signal_source", "stage", "action")
    ledger = ledger_factory(dict.fromkeys(fields, text) | {"evidence": [text], "classified_by": "fallback"})
    page = open_report(retro(ledger), width=360)
    assert not page.find_elements(By.TAG_NAME, "img")
    assert page.find_element(By.CSS_SELECTOR, "#problems p").text == text
    assert not has_horizontal_overflow(page)


def test_page_is_truncated_below_2_mb_and_reports_total(ledger_factory):
    long_text = '"<' * 400
    errors = (
        {"recurrence": f"{n}{long_text}", "what": f"{n} {long_text}", "resolution": long_text} for n in range(600)
    )
    page = render(retro(ledger_factory(*errors), "recurrence", problems=600), "html")
    assert 500_000 < len(page.encode()) < 2_000_000
    assert " of 600</small>" in page
