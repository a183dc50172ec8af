"use strict";

repeat(async () => {
  const { parts, plots, plots_note, is_final } = await ask("/compare/parts", Object.fromEntries(new URLSearchParams(location.search)));
  showPlots(plots, plots_note);
  return showParts(parts) && is_final;
}, 3000);
