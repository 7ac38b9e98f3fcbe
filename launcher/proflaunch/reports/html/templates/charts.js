"use strict";
// Draws stacked bars and their tooltip. An item is {label, title, bar, marked, faded}; a bar is [time, ...parts].

const data = JSON.parse(document.getElementById("data").textContent);
const tip = document.getElementById("tip");
const MAX_ROWS = 24; // with more bars than this, they are drawn as columns

function figure(ms, decimals = 3) {
  return ms.toLocaleString("en-US", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

function html(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function showTip(event, title, bar) {
  const line = (ms, ...name) => html("p", "", ...name, html("span", "n", `${figure(ms)} ms`));
  const swatch = (key) => svg("svg", { class: "swatch" }, svg("rect", { width: 14, height: 14, fill: `url(#${key})` }));
  const parts = data.parts.map((part, index) => line(bar[index + 1], swatch(part.key), part.name));
  tip.replaceChildren(line(bar[0], html("b", "", title)), ...parts);
  tip.hidden = false;
  const fitsRight = event.clientX + tip.offsetWidth + 30 < innerWidth;
  tip.style.left = `${Math.max(0, fitsRight ? event.clientX + 14 : event.clientX - tip.offsetWidth - 14)}px`;
  tip.style.top = `${Math.max(0, Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8))}px`;
}

function hideTip() {
  tip.hidden = true;
}

function ticks(longest, count) {
  const power = 10 ** Math.floor(Math.log10(longest / count));
  const gap = power * [1, 2, 5, 10].find((factor) => longest / (factor * power) <= count);
  return Array.from({ length: Math.floor(longest / gap) + 1 }, (_, index) => Number((index * gap).toPrecision(6)));
}

// Both layouts return the height, `box` (the path of one part of a bar), `indexAt` (the bar at a point) and the labels.
function rowsLayout(items, width, longest) {
  const left = 84, pitch = items.length > 8 ? 20 : 28, bottom = items.length * pitch;
  const x = (ms) => left + (ms / longest) * (width - left - 84);
  const y = (index) => (index + 0.5) * pitch;
  return {
    height: bottom + 22,
    box: (index, from, to) => `M${x(from)} ${index * pitch + 2}H${x(to)}v${pitch - 4}H${x(from)}z`,
    indexAt: (_, top) => Math.floor(top / pitch),
    labels: [
      ...ticks(longest, width / 130).flatMap((ms) => [
        svg("line", { x1: x(ms), x2: x(ms), y1: 0, y2: bottom + 3 }),
        svg("text", { x: x(ms), y: bottom + 13, "text-anchor": "middle" }, `${ms} ms`),
      ]),
      ...items.flatMap((item, index) => [
        svg("text", { x: 0, y: y(index), class: item.marked ? "marked" : "" }, item.label + (item.marked ? " ▶" : "")),
        svg("text", { x: width, y: y(index), "text-anchor": "end" }, figure(item.bar[0])),
      ]),
    ],
  };
}

function columnsLayout(items, width, longest) {
  const left = 64, top = 18, bottom = 250, pitch = (width - left) / items.length;
  const y = (ms) => bottom - (ms / longest) * (bottom - top);
  const x = (index) => left + index * pitch;
  const every = 2 ** Math.ceil(Math.log2(Math.max(1, 80 / pitch)));
  const isLabelled = (index) => index % every === 0 && x(index) + 56 < width;
  return {
    height: bottom + 22,
    box: (index, from, to) => `M${x(index)} ${y(from)}V${y(to)}h${pitch > 6 ? pitch - 1 : pitch}V${y(from)}z`,
    indexAt: (across) => Math.floor((across - left) / pitch),
    labels: [
      ...ticks(longest, 6).flatMap((ms) => [
        svg("line", { x1: left - 4, x2: width, y1: y(ms), y2: y(ms) }),
        svg("text", { x: left - 8, y: y(ms), "text-anchor": "end" }, `${ms} ms`),
      ]),
      ...items.flatMap((item, index) => [
        ...(isLabelled(index) ? [svg("text", { x: x(index), y: bottom + 13 }, item.label)] : []),
        ...(item.marked ? [svg("text", { x: x(index + 0.5), y: 8, class: "marked", "text-anchor": "middle" }, "▼")] : []),
      ]),
    ],
  };
}

function drawBars(holder, items, onChoose) {
  const width = Math.max(holder.clientWidth, 280);
  const longest = items.reduce((most, item) => Math.max(most, item.bar[0]), 0.001);
  const asRows = items.length <= MAX_ROWS;
  const layout = (asRows ? rowsLayout : columnsLayout)(items, width, longest);
  const stackedMs = items.map(() => 0);
  // One path for each part, so that thousands of ranks need only a dozen elements.
  const paths = data.parts.map((part, column) => {
    const boxes = items.map((item, index) => layout.box(index, stackedMs[index], (stackedMs[index] += item.bar[column + 1])));
    return svg("path", { d: boxes.join(""), fill: `url(#${part.key})`, class: asRows ? "outlined" : "" });
  });
  const whole = (index) => layout.box(index, 0, items[index].bar[0]);
  const overlay = svg("path", { class: "faded", d: items.map((item, index) => (item.faded ? whole(index) : "")).join("") });
  const cursor = svg("path", { class: "cursor" });
  const frame = { width, height: layout.height, role: "img", "aria-label": "The parts of a step, as stacked bars" };
  const chart = svg("svg", frame, ...layout.labels, ...paths, overlay, cursor);
  const indexAt = (event) => {
    const { left, top } = chart.getBoundingClientRect();
    return layout.indexAt(event.clientX - left, event.clientY - top);
  };
  chart.onpointerleave = () => {
    cursor.removeAttribute("d");
    hideTip();
  };
  chart.onpointermove = (event) => {
    const index = indexAt(event);
    if (!items[index]) return chart.onpointerleave();
    cursor.setAttribute("d", whole(index));
    showTip(event, items[index].title, items[index].bar);
  };
  chart.onclick = (event) => items[indexAt(event)] && onChoose?.(items[indexAt(event)]);
  holder.replaceChildren(chart);
}
