import json
import re
import shutil
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from cubefarm.backends.device import Device
from cubefarm.cli import commands
from cubefarm.errors import BadInput
from cubefarm.report import contents, timeline
from cubefarm.report.page import write_sweep_report
from cubefarm.store import folder
from cubefarm.store.cache import Cache
from cubefarm.store.entries import Entry, StoredChoice
from cubefarm.store.outcomes import Batch, CallResult, Effort, Outcome, Status, SweepTimes

GPU = Device("cuda", "NVIDIA H100", "sm_90")
CALL = "ops.scale(f32[8, 64])"
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def timed(microseconds, tunable="tiled", **config):
    return Outcome(tunable, config, Status.OK, microseconds * 1e-6, cost=0.1)


def failed(message, status=Status.WRONG, tunable="tiled", **config):
    return Outcome(tunable, config, status, message=message, cost=0.1)


class Sweep:
    """Writes what a sweep would, without running one."""

    def __init__(self, results):
        self.results, self.path, self.clock = results, results.path, 1e9
        self.device = GPU

    def batch(self, outcomes, call=CALL, stamp="code", worker="cuda 0"):
        stamps = {outcome.tunable: stamp for outcome in outcomes}
        self.clock += 1
        batch = Batch(
            call, self.device, worker, self.clock - 1, self.clock, stamps, (None, 60.0), tuple(outcomes), False
        )
        self.results.journal.add_batch(batch)

    @contextmanager
    def running(self):
        start = self.clock
        self.results.journal.add_sweep(SweepTimes(start, None))
        yield
        self.results.journal.add_sweep(SweepTimes(start, self.clock))

    def verdict(self, winner, call=CALL, error=None, notes=()):
        choices = winner and (StoredChoice(*winner.variant, "code", winner.seconds, 0.01, True, {}),)
        entry = choices and Entry("scale", self.device, call, None, call, choices, 40e-6, 5e-6, "cold", self.clock)
        self.results.journal.add_result(
            CallResult(call, self.device, "", Effort.SETTLED, None, entry, error, notes), {}
        )

    def choose(self, call, *choices, **marks):
        entry = Entry("scale", GPU, call, None, call, choices, 40 * 1e-6, 5e-6, "cold", self.clock, **marks)
        self.results.journal.add_result(CallResult(call, GPU, "", Effort.SETTLED, None, entry, None, ()), {})

    def study(self, outcomes, call=CALL, worker="cuda 0", notes=()):
        self.batch(outcomes, call, worker=worker)
        self.verdict(min((o for o in outcomes if o.seconds), key=lambda o: o.seconds), call, notes=notes)

    def report(self):
        return report(self.path)

    def data(self):
        return json.loads(re.search(r'application/json">(.*?)</script>', self.report().read_text())[1])


def report(*arguments):
    result = CliRunner().invoke(commands, ["report", *map(str, arguments)], catch_exceptions=False)
    return arguments[0] / result.stdout.removeprefix("Wrote ").strip()


@pytest.fixture
def sweep(tmp_path):
    with folder.held(tmp_path) as results:
        yield Sweep(results)


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="needs Playwright: pip install 'cubefarm[browser]'")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a report, which must raise no error and ask for no other file."""
    page, troubles = browser.new_page(), []
    page.on("pageerror", troubles.append)
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))

    def opened(path):
        page.goto(path.as_uri())
        return page

    yield opened
    page.close()
    assert not troubles


def test_only_the_last_outcome_for_the_current_code_counts(sweep):
    sweep.batch([timed(1, block=1), failed("old", block=2), timed(7, "plain")], stamp="old")
    sweep.batch([timed(20, block=3), timed(10, block=4)])
    sweep.batch([failed("on fresh inputs", block=4)])
    data = sweep.data()
    [call] = data["calls"]
    assert [time for _, time, _ in call["trials"]] == [7, 20]
    [(status, count, [(_, message)])] = call["failures"]
    assert (status, count, data["texts"][message]) == ("wrong", 1, "on fresh inputs")


def test_a_sample_keeps_the_fastest_the_exact_counts_and_a_rare_failure(sweep, monkeypatch, visit):
    monkeypatch.setattr(contents, "MAX_OUTCOMES", 100)
    monkeypatch.setattr(contents, "_MESSAGE_CHARACTERS", 1000)
    errors = [failed(f"{n}" * 100, Status.COMPILE_ERROR, block=-n) for n in range(1, 1000)]
    sweep.study([*(timed(10 + n * 37 % 1000, block=n) for n in range(1000)), *errors, failed("rare", rows=1)])
    data = sweep.data()
    [call] = data["calls"]
    times = sorted(time for _, time, _ in call["trials"])
    assert (call["timed"], times[:2], times[-1]) == (1000, [10, 11], 1009) and len(times) <= 50
    assert [failure[:2] for failure in call["failures"]] == [["compile error", 999], ["wrong", 1]]
    assert "rare" in data["texts"] and sum(map(len, data["texts"])) < 2000
    assert re.search(r"lists a sample: \d+ of 2,000 outcomes", visit(sweep.report()).inner_text("#summary"))


def test_the_timeline_of_an_older_journal_cuts_pauses_out_and_stays_small(sweep, monkeypatch):
    monkeypatch.setattr(timeline, "_MAX_SPANS", 10)
    for n in range(100):
        sweep.clock += 86400 * (n == 60)
        sweep.batch([timed(5, block=n)])
    drawn = sweep.data()["timeline"]
    [lane] = drawn["lanes"]
    assert (drawn["seconds"], drawn["pauses"], drawn["joined"]) == (100, [60], True)
    assert (lane["busy"], len(lane["spans"])) == (100, 10)


def test_a_sweep_writes_its_report_unless_it_is_there_and_nothing_was_measured(sweep):
    page = sweep.path / "report.html"
    write_sweep_report(sweep.results, measured=False)
    sweep.study([timed(10)])
    write_sweep_report(sweep.results, measured=False)
    assert CALL not in page.read_text()
    write_sweep_report(sweep.results, measured=True, in_a_hurry=True)
    assert CALL in page.read_text()


def test_bad_paths(sweep):
    (sweep.path / "empty").mkdir()
    with pytest.raises(BadInput, match="give the folder that a sweep wrote"):
        report(sweep.path / "empty")
    with pytest.raises(BadInput, match="would overwrite"):
        report(sweep.path, "--out", sweep.path / folder.JOURNAL_NAME)


def test_the_page_shows_a_sweep(sweep, visit):
    other, lost, message = "ops.scale(f32[512, 64])", "ops.scale(f32[0, 64])", "bad tile\n" + "trace\n" * 500 + "end"
    tiles = [timed(10 * block + rows - 1, block=block, rows=rows) for block in (4, 1) for rows in (1, 2)]
    sweep.study([timed(40, "plain"), *tiles, failed(message, Status.CRASHED, block=8)], notes=("serves one call",))
    sweep.study([timed(40, "plain"), timed(80, block=1, rows=1)], other, worker="cuda 1")
    sweep.verdict(None, lost, error="no variant works")
    page = visit(sweep.report())

    assert page.locator(".figure b").all_inner_texts()[:2] == ["2", "2.00\N{MULTIPLICATION SIGN}"]
    assert re.search(r"10 µs\s+4\.00.\s+0\.50.\s+tiled block=1 rows=1", page.inner_text(f"tr:has-text('{CALL}')"))
    assert page.locator("#gains rect").count() == 4
    assert page.locator("#winners button.cell").all_inner_texts() == ["8", "512"]
    assert page.locator(".spread circle").count() == page.locator(".search circle").count() == 5
    assert "after 0.4 s of 0.5 s" in page.inner_text(".search")
    assert page.inner_text(".parameters").split() == "block 1 100% 4 25% rows 1 100% 2 91%".split()  # noqa: SIM905
    assert "cuda 1" in page.inner_text("#timeline") and page.locator("#timeline rect").count() == 2
    assert "serves one call" in page.inner_text("#notes") and "no variant works" in page.inner_text("#failures")

    page.click("#failures summary:has-text('crashed')")
    assert page.text_content("#failures details[open] pre") == message
    page.select_option("#winners select", "block")
    assert page.locator("#winners .legend code").all_inner_texts() == ["block=1", "no block"]
    page.click("#winners button.cell:has-text('512')")
    assert page.inner_text("#call h2") == other
    page.click("th:has-text('Time') button")
    assert page.locator("#calls tbody button").all_inner_texts() == [other, CALL, lost]
    page.fill("#filter", "PLAIN")
    assert page.locator("#calls tbody button").all_inner_texts() == [other]
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_users_text_stays_text(sweep, visit):
    text = "</script><!--<script><img src=x onerror=alert(1)> $script &amp; \N{LINE SEPARATOR}é"
    outcomes = [timed(n + 1, text, **{text: value}) for n, value in enumerate([text, float("nan"), None, (1, 2)])]
    sweep.study([*outcomes, failed(text, tunable="__proto__")], f"ops.scale({text!r})", worker=text, notes=(text,))
    page = visit(sweep.report())
    page.click("#failures summary")
    assert page.text_content("#failures pre") == page.text_content("#call li") == text
    assert f"{text} {text}={text}" in page.text_content("#calls")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_a_merged_cache_alone_gives_the_choices_and_gains(sweep, visit):
    sweep.study([timed(10, block=1)])
    [entry] = sweep.results.journal.cache().entries()
    elsewhere = entry._replace(device=Device("cuda", "NVIDIA A100", "sm_80"), default_seconds=None)
    Cache.of([entry, elsewhere], {}).write(sweep.path / "all.msgpack")
    page = visit(report(sweep.path / "all.msgpack"))
    assert page.url.endswith("all.html") and "holds only the choices" in page.inner_text("#summary")
    assert page.locator("#calls tbody tr").count() == 2 and "NVIDIA A100" in page.inner_text("#calls")
    assert page.is_hidden("#timeline") and page.is_hidden("#failures")


def test_an_empty_sweep_says_so(sweep, visit):
    assert "Nothing has been measured" in visit(sweep.report()).inner_text("#summary")


def test_a_thousand_calls_are_drawn_a_part_at_a_time(sweep, visit):
    for n in range(1000):
        sweep.study([timed(10 + block, block=block) for block in range(10)], f"ops.scale(f32[{n % 40}, {n // 40}])")
    page = visit(sweep.report())
    assert page.locator("body *").count() < 10_000 and page.locator(".notice").count() == 0
    page.click("#calls .more")
    assert page.locator("#calls tbody .link").count() == 500


def listed(page):
    return page.locator("#calls tbody button").all_inner_texts()


def choice(microseconds, spread=0.01, tunable="tiled", **config):
    return StoredChoice(tunable, config, "code", microseconds * 1e-6, spread)


def test_the_timeline_has_a_lane_for_each_core_and_tells_a_stall_from_a_pause(sweep, visit):
    with sweep.running():
        for _ in range(20):
            sweep.batch([timed(5)], worker="cpu 0")
            sweep.clock -= 1
            sweep.batch([timed(5)], worker="cpu 1")
        for _ in range(20):
            sweep.batch([timed(5)], worker="cpu 0,1")
    page = visit(sweep.report())
    assert "40 s on 2 cores" in page.inner_text("#timeline") and "stall" not in page.inner_text("#timeline")
    assert page.locator("#timeline .share").all_text_contents() == ["100%", "100%"]

    sweep.clock += 2  # a pause, though a short one
    with sweep.running():
        sweep.batch([timed(5)], worker="cpu 0")
        sweep.clock += 300
        sweep.batch([timed(5)], worker="cpu 0")
    sweep.clock += 86400
    sweep.results.journal.add_sweep(SweepTimes(sweep.clock, None))  # it is killed, and so never ends
    sweep.batch([timed(5)], worker="cpu 0")
    page = visit(sweep.report())
    assert "5.72 min on 2 cores" in page.inner_text("#timeline")
    assert "every device was idle for 5 min" in page.inner_text("#timeline .notice")
    assert (page.locator("#timeline .stall").count(), page.locator("#timeline .marker").count()) == (1, 2)


def test_the_filter_matches_whole_sizes_phrases_failures_and_configs(sweep, visit):
    one, two = (Device("cpu", "EPYC 64-Core", "x86-64-v3", threads) for threads in (1, 2))
    a, b, c, d = (f"ops.sum(f32[{sizes}], axis=1)" for sizes in ("32, 640", "320, 64", "64, 32", "8, 8"))
    for device, call, outcomes in [
        (one, a, [timed(1, "cpu_packed", block=1), timed(2, block=16)]),
        (one, b, [timed(1, block=16), failed("out of shared memory at 32", Status.COMPILE_ERROR, block=128)]),
        (two, c, [timed(1, block=1.5), failed("declined", Status.UNSUPPORTED, "cpu_packed")]),
        (two, d, [timed(1, block=160), failed("off by 3")]),
    ]:
        sweep.device = device
        sweep.study(outcomes, call)
    page = visit(sweep.report())
    for query, expected in {
        "32": [a, c], "64": [b, c], "32 64": [c], "64,32": [c], "[32, 640]": [a], "f32": [a, b, c, d], "f3": [],
        "1 thread": [a, b], "2 THREADS 64": [c], "packed": [a], "block=1": [a], "block = 16": [b], "block=128": [b],
        "compile error": [b], "wrong": [d], '"shared memory"': [b], '"memory shared"': [],
        "unsupported": [c], "(*\\": [],
    }.items():  # fmt: skip
        page.fill("#filter", query)
        assert sorted(listed(page)) == sorted(expected), query


def test_doubtful_figures_are_marked_and_left_out_of_the_headline(sweep, visit):
    sound, wide, unclear, short, loose = (f"ops.scale(f32[{n}])" for n in range(1, 6))
    sweep.choose(sound, choice(20))
    sweep.choose(wide, choice(2.7, spread=0.57))
    sweep.choose(unclear, choice(4), doubtful=True)
    sweep.choose(short, choice(20), searched=False)
    sweep.choose(loose, choice(4), choice(40, spread=0.6, tunable="plain"))  # the default's time is the noisy one
    page = visit(sweep.report())
    assert page.locator(".figure b").all_inner_texts()[:2] == ["5", "2.00\N{MULTIPLICATION SIGN}"]
    assert "leave out 3 calls" in page.inner_text("#summary") and "cut short on 1 call" in page.inner_text("#summary")
    assert re.search(r"doubtful.*14\.8.\?", page.inner_text(f"tr:has-text('{wide}')"), re.DOTALL)
    assert page.locator("#gains section").first.locator("rect.doubtful").count() == 3
    assert "14.8" not in page.inner_text("#gains")
    page.fill("#filter", "cut short")
    assert listed(page) == [short]
    page.fill("#filter", "doubtful")
    assert listed(page) == [wide, unclear, loose]
    page.click(f"#calls button:has-text('{wide}')")
    assert "spread is 57%" in page.inner_text("#call .notice")


def test_the_view_outlasts_filtering_back_and_a_reload(sweep, visit):
    small, large, other = "ops.scale(f32[8], '&#=')", "ops.scale(f32[64], '&#=')", "ops.scale(f16[8], '&#=')"
    for n, call in enumerate((other, small, large)):
        sweep.study([timed(10 + n, block=n), *(timed(99, block=-m) for m in range(1, 4 - n))], call)
    page = visit(sweep.report())

    def view():
        colours = page.input_value("#winners select"), page.locator("#winners .cell:has-text('64')").first
        return page.input_value("#filter"), listed(page), colours[0], page.inner_text("#call h2"), swatch(colours[1])

    def swatch(cell):
        return cell.get_attribute("style")

    first = view()
    page.click("th:has-text('Time') button")
    page.select_option("#winners select", "block")
    page.click("#calls tbody button >> nth=0")
    unfiltered = view()
    assert unfiltered[:4] == ("", [large, small, other], "block", large)
    page.locator("#filter").press_sequentially("f32")
    page.click("nav a:has-text('Timeline')")
    filtered = ("f32", [large, small], *unfiltered[2:])
    assert view() == filtered
    page.reload()
    assert view() == filtered
    page.go_back()
    assert view() == unfiltered
    for _ in range(3):
        page.go_back()
    assert view() == first


def test_an_opened_call_explains_its_choice_and_takes_the_focus(sweep, visit):
    tied, unranked = "ops.scale(f32[1])", "ops.scale(f32[2])"
    sweep.study([timed(10, block=1), timed(12, block=2), timed(30, block=3)])
    sweep.batch([timed(10.5, block=1), timed(10.2, block=2)], tied)
    sweep.choose(tied, choice(10, block=1), choice(9.9, block=2))
    sweep.batch([timed(8, block=1), timed(9, block=2)], unranked)
    sweep.choose(unranked, choice(10, block=1), choice(9, block=2))
    page = visit(sweep.report())
    page.set_viewport_size({"width": 360, "height": 700})

    page.focus(f"#calls button:has-text('{CALL}')")
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.id") == "call"
    assert re.search(r"4\.00. over the default.*runner-up is 20\.0% slower", page.inner_text("#call .standing"))
    assert page.locator(".spread circle.winner").all_text_contents() == ["10 µs  tiled block=1, the winner"]
    box = page.locator("#call .choices .variant code").first.bounding_box()
    assert box["x"] + box["width"] <= 360 and 0 <= box["y"] < 700
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    for call, reason in ((tied, "is a tie"), (unranked, "not in the final")):
        page.click(f"#calls button:has-text('{call}')")
        assert reason in page.inner_text("#call .choices")
