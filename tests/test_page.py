"""Whole analyses in a real browser, from the upload to a script that gives the same numbers."""

import re
import subprocess
import sys
from contextlib import contextmanager

import docx
import pytest
from playwright.sync_api import expect
from support.launch import browsing, find_browser, serving

import ranef
from ranef.datasets import load

pytestmark = pytest.mark.skipif(
    not find_browser(), reason="These tests need Chromium or Chrome on the PATH."
)
PATIENCE = 180_000
"""Milliseconds. A first run compiles."""
expect.set_options(timeout=PATIENCE)
LEARNING = "correct ~ trial + (trial | learner)"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("analyses")) as own:
        yield own


@pytest.fixture(scope="module")
def browser():
    with browsing() as own:
        yield own


@pytest.fixture
def page(browser, server):
    own, faults = browser.new_page(viewport={"width": 1024, "height": 768}), []
    own.set_default_timeout(PATIENCE)
    own.on("pageerror", faults.append)
    own.on(
        "console",
        lambda message: "Content Security" in message.text and faults.append(message.text),
    )
    own.on(
        "request",
        lambda asked: (
            asked.url.startswith((str(server.client.base_url), "blob:", "data:"))
            or faults.append(asked.url)
        ),
    )
    own.goto(server.address)
    yield own
    assert own.evaluate("document.documentElement.scrollWidth") <= 1024
    own.close()
    assert not faults


def press(page, name):
    page.get_by_role("button", name=name, exact=True).or_(
        page.get_by_role("link", name=name, exact=True)
    ).click()


def upload(page, path):
    page.locator("input[type=file]").set_input_files(path)
    expect(page.get_by_role("link", name="Build the model")).to_be_visible()


def put(page, variable, slot):
    press(page, variable)
    press(page, f"Add to {slot}")


def keep_positive(page, column):
    page.get_by_text("Filter rows").click()
    page.get_by_label("Keep rows where").select_option(column)
    page.get_by_label("Condition").select_option("is above")
    page.get_by_label("Value", exact=True).fill("0")
    press(page, "Filter")


def formula(page):
    return page.get_by_label("Formula")


def run(page):
    press(page, "Run")
    expect(page.frame_locator("iframe").get_by_role("heading", name="Methods")).to_be_visible()
    return page.frame_locator("iframe").locator("body")


def saved(page, name, folder):
    press(page, "Download")
    with page.expect_download() as found:
        press(page, name)
    found.value.save_as(path := folder / found.value.suggested_filename)
    return path


def numbers(text):
    return re.findall(r"-?\d[\d.]*", text)


def reproduced(page, folder):
    """The script's output, which must have every number of the page's summary, in order."""
    press(page, "Summary")
    expect(page.locator(".tabs [aria-current]")).to_have_text("Summary")
    shown = " ".join(numbers(page.locator(".summary").inner_text()))
    command = [sys.executable, "-X", "utf8", saved(page, "Python script", folder)]
    output = subprocess.run(
        command, cwd=folder, capture_output=True, encoding="utf-8", check=True
    ).stdout
    assert len(shown) > 50
    assert shown in " ".join(numbers(output))
    return output


def has_numbers(output, cells):
    printed = [float(own) for own in re.findall(r"-?\d+\.\d+", output)]
    return all(
        any(abs(own - float(cell)) <= 1e-5 * (1 + abs(own)) for own in printed) for cell in cells
    )


def test_chinese_headers_from_a_workbook_by_dragging(page, tmp_path):
    load("plant_growth").to_excel(tmp_path / "植物.xlsx", index=False)
    upload(page, tmp_path / "植物.xlsx")
    page.get_by_label("Baseline of 施肥").select_option("适量")
    press(page, "Build the model")
    for variable, slot in [
        ("长势", "Outcome"),
        ("施肥", "Fixed effects"),
        ("植物种类", "Grouping factors"),
    ]:
        page.get_by_role("button", name=variable, exact=True).drag_to(
            page.get_by_role("group", name=slot)
        )
    expect(formula(page)).to_have_value("长势 ~ 施肥 + (1 | 植物种类)")
    report = run(page)
    for text in (
        "F(2, 3.0) = 66.50",
        "from the baseline 适量",
        "Henderson's mixed-model equations",
    ):
        expect(report).to_contain_text(text)
    assert "施肥 = 适量" in reproduced(page, tmp_path)
    assert docx.Document(saved(page, "Word report", tmp_path)).tables
    assert "Worked steps" in saved(page, "HTML report", tmp_path).read_text(encoding="utf-8")


def test_a_wide_table_as_a_logistic_growth_curve_by_keyboard(page, tmp_path):
    long = load("learning")
    long.pivot(index="learner", columns="trial", values="correct").add_prefix("T.").to_csv(
        tmp_path / "wide.csv", sep=";"
    )
    upload(page, tmp_path / "wide.csv")
    page.get_by_text("Stack wide columns").click()
    expect(page.get_by_label("Columns to stack")).to_have_value("T.*")
    page.get_by_label("Call the occasions").fill("trial")
    page.get_by_label("Call the values").fill("correct")
    press(page, "Stack")
    expect(page.get_by_text("1,000 rows, 3 columns")).to_be_visible()
    keep_positive(page, "trial")
    expect(page.get_by_text("960 rows")).to_be_visible()
    press(page, "Build the model")
    for variable, tabs in [("correct", 0), ("learner", 1), ("trial", 3)]:
        page.get_by_role("button", name=variable, exact=True).focus()
        for key in ["Enter", *["Tab"] * tabs, "Enter"]:
            page.keyboard.press(key)
    expect(formula(page)).to_have_value("correct ~ trial + (1 + trial | learner)")
    expect(page.get_by_label("Family")).to_have_value("binomial")
    expect(run(page)).to_contain_text("times the odds that correct is 1")
    reproduced(page, tmp_path)
    direct = ranef.fit("correct ~ trial + (trial | learner)", long.query("trial > 0"), "binomial")
    assert ranef.load(saved(page, "Saved model", tmp_path)).loglik == pytest.approx(direct.loglik)


def test_bayes_compared_and_predicted_for_a_new_group(page, tmp_path):
    load("sleepstudy").to_csv(tmp_path / "sleep.csv", index=False)
    upload(page, tmp_path / "sleep.csv")
    press(page, "Build the model")
    formula(page).fill("Reaction ~ Days + (1 | Subject)")
    expect(page.get_by_role("group", name="Slopes by Subject")).to_be_visible()
    press(page, "Bayes")
    page.get_by_label("Prior of Days").fill("normal(0, 20)")
    expect(run(page)).to_contain_text("normal(0, 20)")
    page.get_by_role("navigation", name="Steps").get_by_text("Model").click()
    put(page, "Days", "Slopes by Subject")
    expect(page.get_by_label("Prior of sd(Subject: Days)")).to_be_visible()
    run(page)
    press(page, "Compare")
    rows = page.locator(".answer table").first.locator("tbody tr")
    expect(rows.last).to_contain_text(re.compile("Model 2.*cannot decide"))
    scores = rows.locator("td:nth-child(3)").all_inner_texts()
    expect(page.locator(".answer")).to_contain_text(re.compile("MAE.*coverage"))
    press(page, "Model 2")
    press(page, "Predict")
    page.get_by_label("Days, row 1").fill("9")
    press(page, "Add a row")
    page.get_by_label("Subject, row 2").fill("308")
    page.locator("form").get_by_role("button", name="Predict").click()
    expect(page.locator(".answer tbody tr")).to_have_count(2)
    new, seen = (numbers(own)[-3:] for own in page.locator(".answer tbody tr").all_inner_texts())
    assert float(new[2]) - float(new[1]) > 3 * (float(seen[2]) - float(seen[1]))
    assert has_numbers(output := reproduced(page, tmp_path), [*new, *seen])
    assert set(scores) <= {f"{float(own):.1f}" for own in re.findall(r"-\d+\.\d+", output)}


def test_weibull_and_cox_with_their_curves(page, tmp_path):
    rossi = load("rossi")
    rossi.assign(arrest=rossi["arrest"].map({1: "arrested", 0: "free"})).to_csv(
        tmp_path / "rossi.csv", index=False
    )
    upload(page, tmp_path / "rossi.csv")
    press(page, "Build the model")
    for variable, slot in [("week", "Outcome"), ("arrest", "Event"), ("fin", "Fixed effects")]:
        put(page, variable, slot)
    page.get_by_label("The event happened where").select_option("arrested")
    press(page, "Draw Kaplan-Meier curves")
    expect(page.get_by_text("Log-rank test: chi-square 3.84")).to_be_visible()
    expect(page.get_by_role("img", name="Kaplan-Meier curves")).to_be_in_viewport(ratio=0.9)
    expect(run(page)).to_contain_text("0.69 times the hazard")
    assert "-0.369" in reproduced(page, tmp_path)
    press(page, "Start from this model")
    page.get_by_label("Family").select_option("weibull")
    expect(run(page)).to_contain_text("The shape is 1.36")
    press(page, "Plots")
    expect(page.get_by_role("img", name="Survival curves")).to_be_visible()
    press(page, "Predict")
    page.get_by_role("textbox", name="Times").fill("26, 52")
    page.get_by_role("textbox", name="Times").press("Enter")
    expect(page.locator(".answer tbody tr")).to_have_count(2)
    shares = numbers(page.locator(".answer tbody tr").last.inner_text())[-3:]
    assert has_numbers(reproduced(page, tmp_path), shares)
    press(page, "Predict")
    page.get_by_role("combobox", name="Predict").select_option("scale")
    page.locator("form").get_by_role("button", name="Predict").click()
    expect(page.locator(".answer tbody tr")).to_have_count(1)
    press(page, "Compare")
    expect(page.locator(".answer tr", has_text="fin[yes]")).to_contain_text(
        re.compile(r"-0\.369.*-0\.3")
    )


def test_errors_stand_by_their_cause_and_choices_survive_a_reload(page):
    page.get_by_role("button", name="oats").click()
    press(page, "Build the model")
    put(page, "yield", "Outcome")
    put(page, "yield", "Fixed effects")
    expect(page.locator(".place", has_text="Fixed effects").get_by_role("alert")).to_have_text(
        "yield is the outcome."
    )
    put(page, "Variety", "Fixed effects")
    press(page, "nitro")
    press(page, "Let nitro interact with Variety")
    put(page, "Block", "Grouping factors")
    put(page, "Variety", "Nested in Block")
    text = "yield ~ Variety + nitro + Variety:nitro + (1 | Block) + (1 | Block:Variety)"
    expect(formula(page)).to_have_value(text)
    with page.expect_response(
        lambda own: "Nitro" in (own.request.post_data or "") and own.request.method == "PATCH"
    ):
        formula(page).fill(f"{text} + Nitrogen")
    page.reload()
    expect(page.get_by_role("group", name="Slopes by Variety in Block")).to_be_visible()
    press(page, "Run")
    expect(page.locator(".run")).to_contain_text("no column 'Nitrogen'")
    formula(page).fill("yield ~ (nitro")
    expect(page.locator(".run")).to_contain_text("never closed")
    page.get_by_label("Name of the analysis").fill("Field trial")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Field trial")).to_be_visible()
    press(page, "Delete the analysis")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_role("link", name="Field trial")).to_have_count(0)


def begin_learning(page):
    page.get_by_role("button", name="learning").first.click()
    press(page, "Build the model")
    expect(formula(page)).to_be_visible()
    press(page, "Bayes")
    page.get_by_text("More options").click()


def test_cancel_stops_a_long_run(page):
    begin_learning(page)
    formula(page).fill(LEARNING)
    page.get_by_label("Draws per chain").fill("200000")
    press(page, "Run")
    page.locator(".job", has_text="Sampling the model").get_by_role("button", name="Cancel").click()
    expect(page.locator(".run")).to_contain_text("Cancelled.")
    press(page, "Likelihood")
    expect(run(page)).to_contain_text("maximum likelihood")


@contextmanager
def before_the_formula_is_read(page):
    """The server's answer, which redraws the builder, comes only at the end of the block."""
    begin_learning(page)
    released, held = False, []
    page.route("**/api/slots", lambda route: route.continue_() if released else held.append(route))
    formula(page).fill(LEARNING)
    while not held:
        page.wait_for_timeout(50)
    yield
    released = True
    with page.expect_request_finished(lambda asked: asked.url.endswith("/api/slots")):
        held[0].continue_()
    page.wait_for_timeout(300)


def test_a_late_answer_leaves_typing_alone(page):
    box = page.get_by_label("Draws per chain")
    with before_the_formula_is_read(page):
        box.select_text()
    expect(page.locator(".priors label").first).to_be_visible()
    page.keyboard.type("2500")
    assert box.input_value() == "2500"


@pytest.mark.parametrize("name", ["Run", "Likelihood"])
def test_a_late_answer_loses_no_click(page, name):
    with before_the_formula_is_read(page):
        page.get_by_role("button", name=name, exact=True).hover()
        page.mouse.down()
    page.mouse.up()
    if name == "Run":
        expect(page.frame_locator("iframe").locator("body")).to_contain_text("logit link")
    else:
        expect(page.get_by_role("button", name=name)).to_have_attribute("aria-pressed", "true")


def test_hostile_text_stays_text(page, tmp_path):
    name, level = (
        "<img src=x onerror=alert(1)>",
        "'); import os; os.mkdir('ran') # </td><script>alert(1)</script>",
    )
    data = load("sleepstudy").assign(**{name: [level, "b"] * 90, "__proto__": [1, 2, 3] * 60})
    content = data.to_csv(index=False).encode()
    page.locator("input[type=file]").set_input_files(
        {"name": "a'; 1#&amp;.csv", "mimeType": "text/csv", "buffer": content}
    )
    press(page, "Build the model")
    put(page, "Reaction", "Outcome")
    put(page, name, "Fixed effects")
    put(page, "__proto__", "Fixed effects")
    expect(run(page)).to_contain_text(level)
    assert page.locator("main img, main script").count() == 0
    assert saved(page, "Data file", tmp_path).read_bytes() == content
    assert level in " ".join(reproduced(page, tmp_path).split())
    assert not (tmp_path / "ran").exists()


def test_an_order_outlasts_a_filter_and_a_baseline_is_no_order(page, tmp_path):
    wine = load("wine")
    wine.assign(
        rating=wine["rating"].map(dict(enumerate(["none", "none", "mild", "mild", "strong"], 1)))
    ).to_csv(tmp_path / "wine.csv", index=False)
    upload(page, tmp_path / "wine.csv")
    page.get_by_label("Baseline of rating").select_option("none")
    press(page, "Build the model")
    formula(page).fill("rating ~ temp + (1 | judge)")
    press(page, "Run")
    expect(page.locator(".run")).to_contain_text("is unknown")
    press(page, "Order the levels of rating")
    press(page, "Move none up")
    press(page, "Use this order")
    page.get_by_role("navigation", name="Steps").get_by_text("Data").click()
    page.get_by_text("Filter rows").click()
    page.get_by_label("Condition").select_option("is not")
    page.get_by_label("Value", exact=True).fill("none")
    press(page, "Filter")
    press(page, "Remove rating is not none")
    press(page, "Build the model")
    expect(run(page)).to_contain_text("none (27) < mild (38) < strong (7)")


def test_a_split_plot_predicts_whatever_the_draft_becomes(page):
    page.get_by_role("button", name="oats").click()
    press(page, "Build the model")
    formula(page).fill("yield ~ Variety + nitro + (1 | Block/Variety) +")
    expect(page.locator(".run .error").first).to_be_visible()
    put(page, "nitro", "Fixed effects")
    expect(page.locator(".run")).to_contain_text("Correct the formula first")
    formula(page).fill(text := "yield ~ Variety + nitro + (1 | Block/Variety)")
    run(page)
    page.get_by_role("navigation", name="Steps").get_by_text("Data").click()
    for name in ("nitro", "yield"):
        page.get_by_label(f"Type of {name}").select_option("category")
    for name in ("nitro", "yield"):
        expect(page.get_by_label(f"Baseline of {name}")).to_be_visible()
    page.get_by_role("navigation", name="Steps").get_by_text("Results").click()
    press(page, "Predict")
    page.get_by_role("combobox", name="For").select_option("typical")
    page.get_by_label("nitro, row 1").fill("0.3")
    page.keyboard.press("Enter")
    wanted = ranef.fit(text, load("oats")).predict(
        {"Variety": ["Golden Rain"], "nitro": 0.3}, groups=False
    )
    expect(page.locator(".answer tbody")).to_contain_text(f"{wanted['conf_low'][0]:.6g}")


def test_the_priors_shown_are_those_in_force(page):
    page.get_by_role("button", name="oats").click()
    press(page, "Build the model")
    formula(page).fill("yield ~ nitro + (nitro | Block)")
    press(page, "Bayes")
    correlation = page.get_by_label("Prior of cor(Block: Intercept, nitro)")
    expect(correlation).to_have_value("lkj(2) centred")
    for name in ("sd(Block: Intercept)", "sigma"):
        page.get_by_label(f"Prior of {name}").fill("exponential(0.1)")
        page.keyboard.press("Tab")
    expect(correlation).to_have_value("lkj(2)")
    page.get_by_text("More options").click()
    page.get_by_label("Spread depends on").fill("~ 0 + Variety")
    formula(page).fill("yield ~ nitro")
    expect(page.locator(".priors")).to_contain_text("exponential(0.1), is not used")
    expect(page.get_by_label("Prior of sigma(Variety[Victory])")).to_have_value("exponential(0.1)")
    expect(run(page)).to_contain_text("exponential(0.1)")


def test_plots_take_a_new_groups_name_totals_and_a_fixed_factor(page):
    def drawn(act):
        with page.expect_response(lambda own: own.url.endswith("/plot")) as found:
            act()
        assert found.value.ok
        return found.value.request.post_data_json

    page.get_by_role("button", name="oats").click()
    press(page, "Build the model")
    formula(page).fill("yield ~ Variety + nitro + (1 | Block)")
    run(page)
    drawn(lambda: press(page, "Plots"))
    kind = page.get_by_role("combobox", name="Plot")
    drawn(lambda: kind.select_option("effects"))
    assert drawn(lambda: page.get_by_role("combobox", name="Show").select_option("total"))["total"]
    drawn(lambda: kind.select_option("densities"))
    page.get_by_label("Call the new group").fill("Zurich")
    assert drawn(lambda: page.keyboard.press("Tab"))["new"] == "Zurich"
    grouping = page.get_by_role("combobox", name="Grouping")
    assert drawn(lambda: grouping.select_option("Variety"))["group"] == "Variety"
    assert drawn(lambda: kind.select_option("curves"))["group"] is None


def test_a_pooled_model_has_panels_by_any_label_of_its_rows(page):
    page.get_by_role("button", name="oats").first.click()
    keep_positive(page, "nitro")
    expect(page.get_by_text("54 rows")).to_be_visible()
    press(page, "Build the model")
    formula(page).fill("yield ~ nitro")
    run(page)
    press(page, "Plots")
    page.get_by_role("combobox", name="Plot").select_option("groups")
    choices = page.get_by_role("combobox", name="Grouping").locator("option")
    expect(choices).to_have_text(["Block", "Variety"])
    expect(page.get_by_role("img", name="A panel for each group")).to_be_visible(timeout=60_000)


def test_the_builder_fits_any_window(page):
    begin_learning(page)
    formula(page).fill(LEARNING)
    expect(page.locator(".priors label").first).to_be_visible()
    for width, height in [(400, 800), (640, 700), (768, 900), (1920, 1600), (1024, 600)]:
        page.set_viewport_size({"width": width, "height": height})
        bar = page.locator(".run").bounding_box()
        assert bar["y"] + bar["height"] == pytest.approx(height, abs=1)
        assert formula(page).bounding_box()["width"] > 200
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert height < 1600 or page.evaluate("document.documentElement.scrollHeight") == height
