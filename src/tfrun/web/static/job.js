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
onClick("list-outputs", async () => showParts((await askJob("outputs")).parts), "outputs");
onClick("cancel", async () => {
  if (confirm(`Cancel ${jobName}? Its logs and outputs are kept.`)) await askJob("cancel", {}, "POST");
});
onClick("tensorboard", async () => {
  byId("board").href = (await askJob("tensorboard", {}, "POST")).url;
  byId("board").hidden = false;
  byId("tensorboard").hidden = true;
  byId("board").focus();
});

followLog(askJob);
byId("list-outputs").click();
repeat(async () => {
  const { parts, ended } = await askJob("parts");
  const isWhole = showParts(parts);
  if (ended && !byId("cancel").hidden) byId("list-outputs").click();
  byId("cancel").hidden = ended;
  return ended && isWhole;
}, 1500);
