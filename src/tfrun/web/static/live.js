// Keeping a page up to date. It polls, since a browser allows only six open streams to one server, over all its tabs.
"use strict";

const byId = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
const shownParts = new Map();

async function ask(path, query = {}, method = "GET") {
  const token = new URLSearchParams(location.search).get("token");
  const reply = await fetch(`${path}?${new URLSearchParams({ ...query, token })}`, { method }).catch(() => {
    throw new Error("The dashboard does not answer. Is `tfrun dashboard` still running?");
  });
  if (!reply.headers.get("content-type")?.includes("json")) throw new Error(await reply.text());
  const data = await reply.json();
  if (data.error) throw new Error(data.error.message);
  return data;
}

// Parts are HTML that the server has escaped. One that holds selected text waits, so that the text can be copied.
function showParts(parts) {
  const selection = getSelection();
  let isWhole = true;
  for (const [id, html] of Object.entries(parts)) {
    if (shownParts.get(id) === html) continue;
    if (!selection.isCollapsed && selection.containsNode(byId(id), true)) {
      isWhole = false;
      continue;
    }
    byId(id).innerHTML = html;
    shownParts.set(id, html);
  }
  return isWhole;
}

function showText(id, text) {
  byId(id).textContent = text;
  byId(id).hidden = !text;
}

// Calls `step` while the tab is in view, until it returns true.
async function repeat(step, intervalMs) {
  for (let isFirst = true; ; isFirst = false) {
    try {
      const isDone = (isFirst || !document.hidden) && (await step());
      showText("trouble", "");
      if (isDone) return;
    } catch (error) {
      showText("trouble", error.message);
    }
    await pause(intervalMs);
  }
}
