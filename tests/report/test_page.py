"""The page in a real browser."""

from pathlib import Path

from selenium.webdriver.common.by import By

from pretrain.cli.main import main
from tests.commands import events, fit, result
from tests.faults import fault
from tests.report.folders import fine_tune, run


def test_the_page_of_a_run_that_crashed_and_of_hostile_names(browser):
    def find(selector):
        return browser.find_elements(By.CSS_SELECTOR, selector)

    fit("runs/real", "--checkpoint.every_steps", 4, *fault("Crash", how="SIGKILL", step=8, times=1))
    first, second = events("runs/real", "attempt_start")
    assert first["command_started"] == second["command_started"] < first["time"]
    hostile = "\"'><img src=x onerror=\"document.title='ran'\">"
    run(f"runs/{hostile}", settings={"model.arch": "</td><script>document.title='ran'</script>"}, time=first["time"])
    fine_tune(
        "runs/tuned",
        "runs/real",
        81.5,
        {"data.train": f"/sets/{hostile}", "data.image_size": 14},
        time=second["time"] + 1000,
    )
    assert main(["report", "runs", "--output", "report.html"]) == 0
    browser.get(Path("report.html").absolute().as_uri())

    assert browser.title == "runs: pretrain report"
    assert (len(find("script")), find('[src]:not([src^="data:image/"]), [href]'), browser.get_log("browser")) == (
        1,
        [],
        [],
    )
    assert [each.text for each in find("#results .name, #results .set")] == [hostile, hostile, "real"]
    scores = "{top1:.2f} ({best_top1:.2f})".format(**result("runs/real"))
    assert [each.text for each in find("#results .score")] == ["50.00 (51.00)", "", scores, "81.50 (82.50)"]

    (mark,), (lost,), chart = find(".mark"), find(".line.lost"), find("#curves svg")[0].rect
    assert "restart: rank 0" in mark.get_attribute("textContent")
    assert chart["x"] < mark.rect["x"] < chart["x"] + chart["width"]
    assert chart["y"] < mark.rect["y"] < chart["y"] + chart["height"]
    assert lost.rect["width"] > 0
    assert find("#timeline .kept")[0].rect["height"] > 0
    assert "killed by SIGKILL" in find("#incidents")[0].text
    assert 0 < float(find("#goodput")[0].text.rstrip("%")) < 100

    find("#results tbody tr")[0].click()
    assert [each.text for each in find("#runs .faded .name")] == ["real", "tuned"]
    assert float(find("#curves g.faded")[0].value_of_css_property("opacity")) < 0.5
    find("#results tbody tr")[0].click()
    assert not find(".faded")

    browser.set_window_size(500, 800)
    assert browser.execute_script("return document.documentElement.scrollWidth <= window.innerWidth")
