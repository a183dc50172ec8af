// Keeping a page up to date. It polls, since a browser allows only six open streams to one server, over all its tabs.
"use strict";

const byId = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
const shownParts = new Map();
// The error of each poller that is failing.
const troubles = new Map();

// Each is far round the circle from those before it.
function colourOf(number) {
  const isDark = matchMedia("(prefers-color-scheme: dark)").matches;
  return `oklch(${isDark ? 0.76 : 0.52} 0.16 ${(275 + 137.5 * number) % 360})`;
}

// A control's value is kept in the address, so that Back and a reload find it again.
function keepInAddress(id, name) {
  function save() {
    const address = new URL(location);
    address.searchParams.set(name, byId(id).value);
    history.replaceState(null, "", address);
  }
  // It can be typed in before this script has come.
  if (byId(id).value) save();
  else byId(id).value = new URLSearchParams(location.search).get(name) ?? "";
  byId(id).addEventListener("input", save);
}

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
    const focused = byId(id).contains(document.activeElement) && document.activeElement;
    byId(id).innerHTML = html;
    if (focused) {
      const same = (each) => each.id === focused.id && each.href === focused.href;
      [...byId(id).querySelectorAll(focused.tagName)].find(same)?.focus({ preventScroll: true });
    }
    shownParts.set(id, html);
  }
  return isWhole;
}

function showText(id, text) {
  byId(id).textContent = text;
  byId(id).hidden = !text;
}

// Calls `step` while the tab is in view, until it returns true. The interval may be a function.
async function repeat(step, intervalMs) {
  for (let isFirst = true; ; isFirst = false) {
    let isDone = false;
    try {
      isDone = (isFirst || !document.hidden) && (await step());
      troubles.delete(step);
    } catch (error) {
      troubles.set(step, error.message);
    }
    showText("trouble", [...troubles.values()][0] ?? "");
    if (isDone) return;
    await pause(intervalMs.call ? intervalMs() : intervalMs);
  }
}
