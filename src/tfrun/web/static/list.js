"use strict";

function filterJobs() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  for (const row of document.querySelectorAll("[data-job]")) {
    row.hidden = !words.every((word) => row.textContent.toLowerCase().includes(word));
  }
}

byId("search").addEventListener("input", filterJobs);
repeat(async () => {
  showParts((await ask("/parts")).parts);
  filterJobs();
}, 3000);
