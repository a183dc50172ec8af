// The log pane. What a task printed only ever becomes a text node.
"use strict";

function followLog(askJob) {
  const pane = byId("log");
  const hues = new Map([...byId("log-task").querySelectorAll("option:not([value])")].map((task, n) => [task.value, n % 8]));
  let view = 0;

  function cell(className, text) {
    return Object.assign(document.createElement("span"), { className, textContent: text });
  }

  function row(line) {
    const element = document.createElement("div");
    const label = (line.task || "tfrun") + (line.attempt > 1 ? ` #${line.attempt}` : "");
    element.className = line.task ? "" : "notice";
    element.append(
      cell("quiet", new Date(line.time * 1000).toTimeString().slice(0, 8)),
      cell(`hue${hues.get(line.task)}`, label),
      cell("text", line.text),
    );
    return element;
  }

  function show(page, isFirst) {
    const wasAtEnd = isFirst || pane.scrollHeight - pane.scrollTop - pane.clientHeight < 30;
    if (isFirst || page.is_cut) pane.replaceChildren();
    pane.append(...page.lines.map(row));
    const extra = pane.childElementCount - Number(pane.dataset.most);
    for (let n = 0; n < extra; n++) pane.firstChild.remove();
    if (isFirst || page.is_cut || extra > 0) byId("log-cut").hidden = !(page.is_cut || extra > 0);
    if (wasAtEnd) pane.scrollTop = pane.scrollHeight;
  }

  async function start() {
    const own = ++view;
    const query = { task: byId("log-task").value, filter: byId("log-filter").value };
    for (let after = 0, waitMs = 100; own === view; waitMs = Math.min(waitMs * 2, 1000)) {
      try {
        const page = await askJob("log", { ...query, after });
        if (own !== view) return;
        show(page, after === 0);
        if (page.problem) throw new Error(page.problem);
        showText("log-problem", "");
        if (page.is_last) return;
        after = page.cursor;
      } catch (error) {
        showText("log-problem", error.message);
        after = 0;
        await pause(5000);
      }
      do await pause(waitMs);
      while (document.hidden);
    }
  }

  let typing;
  byId("log-task").addEventListener("change", start);
  byId("log-filter").addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(start, 150);
  });
  start();
}
