"use strict";

const chosen = new Set();

function filterJobs() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const rows = [...document.querySelectorAll("[data-job]")];
  for (const row of rows) {
    row.hidden = !words.every((word) => row.textContent.toLowerCase().includes(word));
    row.querySelector("input").checked = chosen.has(row.querySelector("input").value);
  }
  showText("no-match", rows.length && rows.every((row) => row.hidden) ? "No job matches." : "");
}

byId("rows").addEventListener("change", ({ target }) => {
  target.checked ? chosen.add(target.value) : chosen.delete(target.value);
  byId("compare").hidden = chosen.size < 2;
  byId("compare").href = `${byId("compare").dataset.to}&${new URLSearchParams({ jobs: [...chosen] })}`;
});
keepInAddress("search", "search");
byId("search").addEventListener("input", filterJobs);
repeat(async () => {
  showParts((await ask("/parts")).parts);
  filterJobs();
}, 3000);
