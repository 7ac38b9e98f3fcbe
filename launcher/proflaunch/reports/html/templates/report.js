
// Draws the charts and the heat map, and redraws them when a menu changes.

const byId = (id) => document.getElementById(id);
const ranks = new Map(data.ranks.map((rank) => [String(rank.rank), rank]));
const titleOf = (rank) => `rank ${rank.rank}` + (rank.place && ` (${rank.place})`);
// The heat map's colours. Their lightness rises steadily, so the map can also be read in greyscale.
const RAMP = [[20, 42, 92], [64, 84, 122], [128, 126, 122], [196, 176, 104], [253, 228, 84]];
const MIN_SPAN = 0.1; // the scale covers at least this share of a step, so that noise does not look like a fault

const sumOf = (kind) => (bar) => data.parts.reduce((sum, part, index) => sum + (part.kind === kind ? bar[index + 1] : 0), 0);
const measures = new Map([
  ["all compute", sumOf("compute")],
  ["all waits", sumOf("wait")],
  ["all but waits", (bar) => sumOf("compute")(bar) + sumOf("idle")(bar)],
  ["step time", (bar) => bar[0]],
  ...data.parts.map((part, index) => [part.name, (bar) => bar[index + 1]]),
]);

function fillMenu(id, choices, onChange) {
  for (const [text, value] of choices) byId(id).append(new Option(text, value));
  byId(id).onchange = onChange;
}

function chooseRank(rank) {
  if (!rank.steps) return;
  byId("whose").value = rank.rank;
  drawSteps();
}

function drawRanks() {
  const measure = measures.get(byId("order").value);
  const ordered = measure ? [...data.ranks].sort((a, b) => measure(b.mean) - measure(a.mean)) : data.ranks;
  const item = (rank) => ({ label: `rank ${rank.rank}`, title: titleOf(rank), bar: rank.mean, marked: rank.slow, rank });
  drawBars(byId("by-rank"), ordered.map(item), (chosen) => chooseRank(chosen.rank));
}

function drawSteps() {
  const steps = ranks.get(byId("whose").value)?.steps ?? data.steps;
  const items = Object.entries(steps).map(([number, bar]) => {
    const faded = !data.averaged.includes(Number(number));
    return { label: `step ${number}`, title: `step ${number}${faded ? " (not averaged)" : ""}`, bar, faded };
  });
  drawBars(byId("by-step"), items);
}

function shade(fraction) {
  const position = fraction * (RAMP.length - 1), low = Math.min(Math.floor(position), RAMP.length - 2);
  return `rgb(${RAMP[low].map((from, channel) => Math.round(from + (RAMP[low + 1][channel] - from) * (position - low)))})`;
}

function drawHeatMap() {
  const measure = measures.get(byId("measure").value);
  const least = data.ranks.reduce((ms, rank) => Math.min(ms, measure(rank.mean)), Infinity);
  const most = data.ranks.reduce((ms, rank) => Math.max(ms, measure(rank.mean), least + MIN_SPAN * rank.mean[0]), least);
  const hasLabels = byId("heat-map").classList.contains("labelled");
  byId("least").textContent = `${figure(least, 1)} ms`;
  byId("most").textContent = `${figure(most, 1)} ms`;
  for (const cell of document.querySelectorAll("td[data-rank]")) {
    const rank = ranks.get(cell.dataset.rank), ms = measure(rank.mean), fraction = (ms - least) / (most - least || 1);
    Object.assign(cell.style, { background: shade(fraction), color: fraction > 0.45 ? "#000" : "#fff" });
    cell.classList.toggle("marked", rank.slow);
    if (hasLabels) cell.replaceChildren(html("b", "", `rank ${rank.rank}`), `\n${figure(ms, 1)} ms`);
    cell.onpointermove = (event) => showTip(event, titleOf(rank), rank.mean);
    cell.onpointerleave = hideTip;
    cell.onclick = () => chooseRank(rank);
  }
}

function drawCharts() {
  if (ranks.size > 1) drawRanks();
  drawSteps();
}

fillMenu("whose", [["the mean rank", ""], ...[...ranks.keys()].map((rank) => [`rank ${rank}`, rank])], drawSteps);
if (ranks.size > 1) {
  const names = [...measures.keys()].map((name) => [name, name]);
  fillMenu("order", [["rank", ""], ...names], drawRanks);
  fillMenu("measure", names, drawHeatMap);
  byId("measure").value = "all but waits"; // this is highest on the rank that the others wait for
  byId("ramp").style.background = `linear-gradient(to right, ${RAMP.map((colour) => `rgb(${colour})`)})`;
  drawHeatMap();
}
drawCharts();
addEventListener("resize", drawCharts);
