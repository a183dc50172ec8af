"use strict";

repeat(async () => {
  const { parts, plots, is_final } = await ask("/compare/parts", Object.fromEntries(new URLSearchParams(location.search)));
  showPlots(plots);
  return showParts(parts) && is_final;
}, 3000);
