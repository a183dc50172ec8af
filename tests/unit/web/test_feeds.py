from tests.conformance.jobs import wait_until
from tfrun.core.errors import BackendError
from tfrun.core.log import LINES, NOTICE, PROGRESS, Entry
from tfrun.web.feeds import LINES_A_PAGE, Choice, Feed, Feeds


def said(task, *texts, attempt=1):
    return Entry(LINES, 0.0, "".join(f"{text}\n" for text in texts), task, attempt, "stdout")


def read(feed, after=None, before=None, **choice):
    return wait_until(lambda: feed.page(Choice(**choice), after, before), lambda page: page.is_last)


def texts(page):
    return [line.text for line in page.lines]


def test_lines_are_chosen_by_place_task_role_and_attempt():
    feed = Feed(lambda: [said("ps-0", "a", "b"), Entry(NOTICE, 0.0, "restarting"), said("worker-0", "c", attempt=2)])

    assert texts(read(feed)) == ["a", "b", "restarting", "c"]
    assert (texts(read(feed, after=2)), texts(read(feed, before=2))) == (["restarting", "c"], ["a"])
    assert texts(read(feed, after=read(feed).newest)) == []
    assert (texts(read(feed, task="ps")), texts(read(feed, attempt=2))) == (["a", "b"], ["c"])


def test_a_filter_reaches_every_line_and_all_of_a_long_one_in_any_case():
    feed = Feed(lambda: [said("worker-0", "x" * 3000 + "ÜBER 100%", *map(str, range(LINES_A_PAGE)))])

    assert (read(feed).has_more, texts(read(feed))[0]) == (True, "0")
    (line,) = read(feed, needle="über 100%").lines
    assert (len(line.text), line.length, feed.whole_line(line.id)[-9:]) == (2000, 3009, "ÜBER 100%")


def test_a_bar_is_shown_until_its_line_ends():
    bars = [Entry(PROGRESS, 0.0, text, task, 1, "stdout") for task in ("ps-0", "ps-1") for text in ("[=", "[==")]
    feed = Feed(lambda: [*bars, said("ps-1", "[===]")])

    assert [(bar.task, bar.text) for bar in read(feed).bars] == [("ps-0", "[==")]


def test_a_reader_that_failed_says_why_and_is_tried_again():
    def unreachable():
        raise BackendError("no route")

    feeds = Feeds()
    assert read(feeds.of("job", unreachable, retry=True)).problem == "no route"
    assert texts(read(feeds.of("job", lambda: [said("worker-0", "back")], retry=True))) == ["back"]
