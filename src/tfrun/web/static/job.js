"use strict";

const { name: jobName, ...jobKey } = byId("job").dataset;
const askJob = (tail, query = {}, method) => ask(`${location.pathname}/${tail}`, { ...jobKey, ...query }, method);

// A refusal goes in the part that was asked for, or else at the top.
function onClick(id, act, place = "refusal") {
  byId(id).addEventListener("click", async () => {
    byId(id).disabled = true;
    showText("refusal", "");
    try {
      await act();
    } catch (error) {
      shownParts.delete(place);
      showText(place, error.message);
    }
    byId(id).disabled = false;
  });
}

onClick("take-stacks", async () => showParts((await askJob("stacks")).parts), "stacks");
onClick("cancel", async () => {
  if (!confirm(`Cancel ${jobName}? Its logs and outputs are kept.`)) return;
  byId("cancel").textContent = "Cancelling…";
  await askJob("cancel", {}, "POST").catch((error) => {
    byId("cancel").textContent = "Cancel job";
    throw error;
  });
});
onClick("tensorboard", async () => {
  showBoard((await askJob("tensorboard", {}, "POST")).url);
  byId("board").focus();
});

function showBoard(url) {
  byId("board").href = url;
  byId("board").hidden = !url;
  byId("tensorboard").hidden = Boolean(url);
}

// An attempt that the address names needs its option before the first answer comes.
function offerAttempts(count) {
  for (let number = byId("log-attempt").length; number <= count; number++) byId("log-attempt").add(new Option(`Attempt ${number}`, number));
}

byId("attempts").addEventListener("click", ({ target }) => {
  if (!target.dataset.attempt) return;
  offerAttempts(Number(target.dataset.attempt));
  byId("log-attempt").value = target.dataset.attempt;
  byId("log-attempt").dispatchEvent(new Event("input"));
  byId("log").scrollIntoView({ block: "center" });
});

let isFinal = false;
offerAttempts(Math.min(Number(new URLSearchParams(location.search).get("attempt")), 1000));
followLog(askJob);
// It goes on after the end, since the job may be replaced, and its TensorBoard may die.
repeat(async () => {
  const job = await askJob("parts");
  if (job.is_replaced) return location.reload() ?? true;
  showParts(job.parts);
  if (!isFinal) showPlots(job.plots, job.plots_note);
  offerAttempts(job.attempts);
  showBoard(job.board);
  byId("cancel").hidden = job.ended;
  if (job.is_stopping) byId("cancel").textContent = "Stopping…";
  isFinal = job.is_final;
}, () => (isFinal ? 4000 : 1500));
repeat(async () => {
  const isLast = isFinal;
  try {
    return showParts((await askJob("outputs")).parts) && isLast;
  } catch (error) {
    shownParts.delete("outputs");
    showText("outputs", error.message);
    return isLast;
  }
}, 4000);
