from tests.conformance.jobs import wait_until
from tfrun.core.errors import BackendError
from tfrun.core.log import LINES, NOTICE, PROGRESS, Entry
from tfrun.web.feeds import MOST_LINES_SHOWN, Feed, Feeds


def said(task, *texts):
    return Entry(LINES, 0.0, "".join(f"{text}\n" for text in texts), task, 1, "stdout")


def read(feed, after=0, task="", needle=""):
    return wait_until(lambda: feed.page(after, task, needle), lambda page: page.is_last)


def texts(page):
    return [line.text for line in page.lines]


def test_a_cursor_gives_only_newer_lines_and_notices():
    bar = Entry(PROGRESS, 0.0, "[==>", "ps-0")
    feed = Feed(lambda: [said("ps-0", "a", "b"), bar, Entry(NOTICE, 0.0, "restarting"), said("worker-0", "c")])

    assert texts(read(feed)) == ["a", "b", "restarting", "c"]
    assert texts(read(feed, after=1)) == ["restarting", "c"]
    assert texts(read(feed, after=read(feed).cursor)) == []
    assert texts(read(feed, task="ps")) == ["a", "b"]


def test_a_filter_reaches_lines_that_are_too_old_to_be_shown():
    feed = Feed(lambda: [said("worker-0", "the Needle", *map(str, range(MOST_LINES_SHOWN)))])

    assert (read(feed).is_cut, texts(read(feed))[0]) == (True, "0")
    assert (read(feed, needle="needle").is_cut, texts(read(feed, needle="needle"))) == (False, ["the Needle"])


def test_a_search_says_when_the_start_of_the_log_is_no_longer_held():
    feed = Feed(lambda: [said("worker-0", "needle"), *[said("worker-0", "x" * 2**20)] * 17])

    assert (read(feed, needle="needle").is_cut, texts(read(feed, needle="needle"))) == (True, [])
    assert {len(text) for text in texts(read(feed))} == {2002}


def test_a_reader_that_failed_says_why_and_is_tried_again():
    def unreachable():
        raise BackendError("no route")

    feeds = Feeds()
    assert read(feeds.of("job", unreachable, retry=True)).problem == "no route"
    assert texts(read(feeds.of("job", lambda: [said("worker-0", "back")], retry=True))) == ["back"]
