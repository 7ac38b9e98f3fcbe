// Draws the time of every step of the run, and below it a lane for start-up, the profiled steps and each finding.

const STEP_KINDS = { profiled: "profiled", profiler: "the profiler starts or saves", start_up: "start-up" };
const LOG_SCALE_RATIO = 8; // of the longest step to the median, above which the usual steps would be a flat line
const MOST_DOTS = 100; // of one finding; more would hide the line
const { end, width, lanes } = data.run;
const points = data.run.points.map(([first, mean, least, most, longest, kind]) => {
  const last = Math.min(first + width, end) - 1;
  return { first, last, mean, least, most, longest, kind, x: (first + last + 1) / 2 / end };
});

const covers = (lane, first, last) => lane.spans.some(([from, to]) => from <= last && to >= first);
const stretch = (className, [first, last]) => styled(html("i", className), { left: percent(first / end), width: percent((last + 1 - first) / end) });

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Returns `y`, which gives a time's height from 0 to 1, and the axis's ticks.
function timeScale(shown) {
  const least = Math.max(0.001, Math.min(...shown.map((point) => point.least)));
  const most = Math.max(0.001, ...shown.map((point) => point.most));
  if (most <= LOG_SCALE_RATIO * (data.run.median ?? most)) {
    const top = 1.15 * most;
    return { y: (ms) => Math.min(1, ms / top), ticks: ticks(top, 5).map((ms) => [timeLabel(ms), ms / top]) };
  }
  const low = Math.log10(least / 1.6), high = Math.log10(1.3 * most);
  const y = (ms) => Math.max(0, Math.min(1, (Math.log10(ms) - low) / (high - low)));
  const powers = Array.from({ length: 14 }, (_, index) => 10 ** (index - 3));
  const marks = powers.flatMap((power) => (high - low > 3 ? [power] : [power, 3 * power]));
  return { y, ticks: marks.filter((ms) => y(ms) > 0 && y(ms) < 1).map((ms) => [timeLabel(ms), y(ms)]), isLog: true };
}

// The drawing is stretched to the plot's size, so it needs no redrawing for another width or for paper.
function timeLine(shown, scale) {
  const corners = (key) => shown.map((point) => `${point.x} ${1 - scale.y(point[key])}`);
  const range = svg("path", { class: "range", d: `M${[...corners("most"), ...corners("least").reverse()].join("L")}z` });
  const line = svg("path", { d: `M${corners("mean").join("L")}h0` });
  return svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, ...(width > 1 ? [range, line] : [line]));
}

function pointTip({ first, last, mean, most, longest, kind }) {
  const title = html("b", "", width > 1 ? `steps ${first} to ${last}` : `step ${first}`);
  const figures = width > 1
    ? [tipLine("", title), tipLine(`${figure(mean)} ms`, "mean"), tipLine(`${figure(most)} ms`, `longest, step ${longest}`)]
    : [tipLine(`${figure(mean)} ms`, title)];
  const notes = [width === 1 && STEP_KINDS[kind], ...lanes.filter((lane) => lane.finding && covers(lane, first, last)).map((lane) => lane.name)];
  return [...figures, ...notes.filter(Boolean).map((note) => html("p", "muted", note))];
}

function drawLane(lane) {
  const name = lane.finding ? Object.assign(html("a", "", lane.name), { href: `#finding-${lane.finding}` }) : html("b", "", lane.name);
  const track = html("div", "track", ...lane.spans.map((span) => stretch("", span)));
  const node = html("div", `lane ${lane.finding ? "found" : lane.kind}`, html("p", "", name, ` ${lane.note}`), track);
  if (lane.id) node.id = lane.id;
  return node;
}

function drawRun() {
  // Start-up and the profiler's own steps can be very long, so they are drawn apart and do not set the scale.
  const isUsual = (point) => point.kind === "ordinary" || point.kind === "profiled";
  const usual = points.some(isUsual) ? points.filter(isUsual) : points, others = points.filter((point) => !usual.includes(point));
  const scale = timeScale(usual);
  const marked = lanes
    .filter((lane) => lane.finding && !["slowdown_over_time", "cpu_starved", "hang"].includes(lane.kind))
    .map((lane) => usual.filter((point) => covers(lane, point.longest, point.longest)))
    .flatMap((own) => (own.length <= MOST_DOTS ? own : []));
  const dot = (className) => (point) => styled(html("i", `dot ${className}`), { left: percent(point.x), bottom: percent(scale.y(point.most)) });
  const bands = lanes.filter((lane) => ["profiled", "hang"].includes(lane.kind)).flatMap((lane) => lane.spans.map((span) => stretch(`band ${lane.kind}`, span)));
  const xTicks = ticks(Math.max(1, end - 1), 6, 1).filter((step) => step < end).map((step) => [step ? String(step) : "step 0", (step + 0.5) / end]);
  const cursor = html("i", "cursor");
  const area = plot(scale.ticks, xTicks, ...bands, timeLine(usual, scale), ...others.map(dot("other")), ...marked.map(dot("found")), cursor);

  const describe = (index) => [styled(cursor, { left: percent(points[index].x) }), pointTip(points[index])];
  const indexAt = (event) => {
    const box = area.getBoundingClientRect();
    // A step can be narrower than a pixel, so a marked one wins from a few pixels away.
    const distance = (point) => Math.abs(box.left + point.x * box.width - event.clientX) - (marked.includes(point) ? 4 : 0);
    return points.indexOf(points.reduce((best, point) => (distance(point) < distance(best) ? point : best)));
  };
  explore(area, { name: "The time of each step", count: points.length, indexAt, describe });

  const key = (className, text) => html("span", "", html("i", className), text);
  const legend = [
    key("key-line", width > 1 ? `mean of ${plain(width)} steps` : "step time"),
    width > 1 && key("key-range", "shortest to longest"),
    marked.length && key("dot found", "named by a finding"),
    others.length && key("dot other", `start-up or profiler${others.some((point) => scale.y(point.most) === 1) ? ", cut off at the top" : ""}`),
    scale.isLog && html("span", "muted", "The time axis is logarithmic."),
  ];
  byId("run-chart").append(html("p", "legend", ...legend.filter(Boolean)), area, html("div", "lanes", ...lanes.map(drawLane)));
}

drawRun();
