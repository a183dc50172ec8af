// Curves, drawn by uPlot. Its legend shows the values under the pointer.
"use strict";

const drawnPlots = new Map();
const DASHES = [[], [8, 4], [2, 3]];

function inUnit(value, unit) {
  if (value == null) return "-";
  if (unit === "bytes") {
    const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), 4);
    return `${+(value / 1024 ** power).toPrecision(3)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
  }
  if (unit === "time") return value < 120 ? `${+value.toFixed(1)}s` : value < 7200 ? `${+(value / 60).toFixed(1)}m` : `${+(value / 3600).toFixed(1)}h`;
  return unit === "step" || unit === "report" ? `${value}` : `${+value.toPrecision(4)}${unit === "%" ? unit : ""}`;
}

function markRestarts(chart, restarts) {
  const { ctx, bbox } = chart;
  ctx.save();
  Object.assign(ctx, { strokeStyle: themeColour("waiting"), fillStyle: themeColour("waiting"), lineWidth: devicePixelRatio, textAlign: "center" });
  ctx.setLineDash([4, 4]);
  for (const x of restarts.map((at) => chart.valToPos(at, "x", true))) {
    if (x < bbox.left || x > bbox.left + bbox.width) continue;
    ctx.stroke(new Path2D(`M${x} ${bbox.top}v${bbox.height}`));
    ctx.fillText("restart", x, bbox.top - 8 * devicePixelRatio);
  }
  ctx.restore();
}

function themeColour(name) {
  return getComputedStyle(document.body).getPropertyValue(`--${name}`);
}

function newPlot(plot, key) {
  const card = Object.assign(document.createElement("section"), { className: "card plot" });
  card.append(Object.assign(document.createElement("h2"), { textContent: plot.title }));
  const axis = (unit) => ({
    stroke: () => themeColour("quiet"),
    grid: { stroke: () => themeColour("line"), width: 1 },
    ticks: { show: false },
    values: (_, ticks) => ticks.map((tick) => inUnit(tick, unit)),
  });
  const drawn = { card, key, isZoomed: false };
  const options = {
    width: 300,
    height: 190,
    scales: { x: { time: false }, y: plot.unit ? { range: (_, __, top) => [0, 1.05 * top || 1] } : {} },
    axes: [{ ...axis(plot.over), size: 26 }, { ...axis(plot.unit), size: 66, ...(plot.unit === "bytes" && { incrs: Array.from({ length: 50 }, (_, n) => 2 ** n) }) }],
    series: [
      { label: plot.over, value: (_, value) => inUnit(value, plot.over) },
      ...plot.curves.map((curve, n) => ({
        label: curve.name,
        stroke: colourOf(n),
        dash: DASHES[Math.floor(n / 8) % DASHES.length],
        width: 2,
        value: (_, value) => inUnit(value, plot.unit),
      })),
    ],
    hooks: { draw: [(chart) => markRestarts(chart, drawn.restarts)], setSelect: [() => (drawn.isZoomed = true)] },
  };
  drawn.restarts = plot.restarts;
  drawn.chart = new uPlot(options, undefined, card);
  drawn.chart.over.addEventListener("dblclick", () => (drawn.isZoomed = false));
  drawn.chart.ctx.canvas.setAttribute("role", "img");
  new ResizeObserver(([{ contentRect }]) => drawn.chart.setSize({ width: contentRect.width, height: 190 })).observe(card);
  return drawn;
}

function showPlots(plots, note) {
  showText("plots-note", note);
  const idOf = (plot) => `${plot.title} over ${plot.over}`;
  const keys = new Map(plots.map((plot) => [idOf(plot), plot.curves.map((curve) => curve.name).join()]));
  for (const [id, drawn] of drawnPlots) {
    if (keys.get(id) === drawn.key) continue;
    drawn.chart.destroy();
    drawn.card.remove();
    drawnPlots.delete(id);
  }
  plots.forEach((plot, place) => {
    const id = idOf(plot);
    if (!drawnPlots.has(id)) drawnPlots.set(id, newPlot(plot, keys.get(id)));
    const drawn = drawnPlots.get(id);
    if (byId("plots").children[place] !== drawn.card) byId("plots").insertBefore(drawn.card, byId("plots").children[place] ?? null);
    drawn.restarts = plot.restarts;
    drawn.chart.ctx.canvas.setAttribute("aria-label", id + (plot.restarts.length ? `, with ${plot.restarts.length} restarts marked` : ""));
    drawn.chart.setData(uPlot.join(plot.curves.map((curve) => [curve.x, curve.y])), !drawn.isZoomed);
  });
}
