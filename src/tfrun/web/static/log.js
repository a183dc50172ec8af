// The log pane. It holds a window of the log, which moves as it is scrolled. What a task printed only ever becomes a text node.
"use strict";

const MOST_ROWS = 3000;
const NEAR_PX = 30;

function followLog(askJob) {
  const pane = byId("log");
  const tasks = new Map([...byId("log-task").querySelectorAll("option:not([value])")].map((task, n) => [task.value, n]));
  // The window's query, whether lines come before it, the id to go on from, and whether lines are known to follow.
  let view;

  function cell(className, text, tag = "span") {
    return Object.assign(document.createElement(tag), { className, textContent: text });
  }

  function row(line) {
    const element = Object.assign(document.createElement("div"), { className: line.task ? "" : "notice", lineId: line.id });
    const label = cell("", (line.task || "tfrun") + (line.attempt > 1 ? ` #${line.attempt}` : ""));
    const text = cell("text", line.text);
    if (line.task) label.style.color = colourOf(tasks.get(line.task) ?? 0);
    if (line.length > [...line.text].length) {
      const more = text.appendChild(cell("link", ` Show all ${line.length} characters`, "button"));
      more.addEventListener("click", async () => (text.textContent = (await askJob("line", { id: line.id })).text));
    }
    element.append(cell("quiet", new Date(line.time * 1000).toTimeString().slice(0, 8)), label, text);
    return element;
  }

  const isAtEnd = () => pane.scrollHeight - pane.scrollTop - pane.clientHeight < NEAR_PX;

  // What is being read stays where it is on the screen.
  function keepingPlace(change) {
    const anchor = [...pane.children].find((each) => each.offsetTop + each.offsetHeight > pane.scrollTop);
    const offset = anchor && anchor.offsetTop - pane.scrollTop;
    change();
    if (anchor?.isConnected) pane.scrollTop = anchor.offsetTop - offset;
  }

  function append(page) {
    const follows = isAtEnd() && !view.hasLater;
    keepingPlace(() => {
      pane.append(...page.lines.map(row));
      while (pane.childElementCount > MOST_ROWS) {
        pane.firstChild.remove();
        view.hasEarlier = true;
      }
    });
    if (follows) pane.scrollTop = pane.scrollHeight;
    view.hasLater = page.has_more;
    view.after = page.has_more ? page.lines.at(-1).id : page.newest;
  }

  function prepend(page) {
    keepingPlace(() => pane.prepend(...page.lines.map(row)));
    view.hasEarlier = page.has_more;
    while (pane.childElementCount > MOST_ROWS) {
      pane.lastChild.remove();
      Object.assign(view, { hasLater: true, after: pane.lastChild.lineId });
    }
  }

  function replace(page, fromStart) {
    pane.replaceChildren(...page.lines.map(row));
    pane.scrollTop = fromStart ? 0 : pane.scrollHeight;
    const hasLater = fromStart && page.has_more;
    Object.assign(view, { hasEarlier: !fromStart && page.has_more, hasLater, after: hasLater ? page.lines.at(-1).id : page.newest });
  }

  async function step(own) {
    const load = async (place) => {
      const page = await askJob("log", { ...own.query, ...place });
      if (page.problem) throw new Error(page.problem);
      if (own !== view) return undefined;
      byId("bars").replaceChildren(...page.bars.map(row));
      own.isLast = page.is_last;
      return page;
    };
    let page;
    if (own.after === undefined) {
      if ((page = await load(own.fromStart ? { after: 0 } : {}))) replace(page, own.fromStart);
    } else if (own.hasEarlier && pane.scrollTop < NEAR_PX) {
      if ((page = await load({ before: pane.firstChild.lineId }))) prepend(page);
    } else if (isAtEnd() ? own.hasLater || !own.isLast : !own.isLast && !own.hasLater && pane.childElementCount < MOST_ROWS - 1000) {
      if (!(page = await load({ after: own.after }))) return;
      // Whoever follows a log that grows faster than pages come wants its end.
      if (page.has_more && !own.hasLater && isAtEnd()) Object.assign(own, { after: undefined, fromStart: false });
      else append(page);
    } else if (!own.isLast) {
      own.hasLater = true; // The window is full, and is being read.
    }
    if (own !== view) return;
    const isChosen = Object.values(own.query).some(Boolean);
    const isEmpty = !pane.childElementCount && !byId("bars").childElementCount;
    showText("log-note", !isEmpty ? "" : isChosen ? "No line matches." : "No lines.");
  }

  async function start(fromStart) {
    const query = { task: byId("log-task").value, attempt: byId("log-attempt").value, filter: byId("log-filter").value };
    const own = (view = { query, fromStart });
    for (let waitMs = 50; own === view; waitMs = Math.min(waitMs * 2, 1000)) {
      try {
        if (!document.hidden || own.after === undefined) await step(own);
        showText("log-problem", "");
      } catch (error) {
        showText("log-problem", error.message);
        own.after = undefined;
        await pause(5000);
      }
      if (own.after !== undefined) await Promise.race([pause(waitMs), new Promise((wake) => (own.wake = wake))]);
    }
  }

  let typing;
  for (const name of ["task", "attempt", "filter"]) {
    keepInAddress(`log-${name}`, name);
    byId(`log-${name}`).addEventListener("input", () => {
      clearTimeout(typing);
      typing = setTimeout(() => start(false), 150);
    });
  }
  pane.addEventListener("scroll", () => {
    if ((view.hasEarlier && pane.scrollTop < NEAR_PX) || (view.hasLater && isAtEnd())) view.wake?.();
  });
  byId("log-first").addEventListener("click", () => start(true));
  byId("log-last").addEventListener("click", () => start(false));
  start(false);
}
