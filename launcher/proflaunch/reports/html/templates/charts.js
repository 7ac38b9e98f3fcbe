"use strict";
// What the charts share: elements, axes, and the tip that shows figures to the mouse, to touch and to the keyboard.
// Text from the data is only ever added as text nodes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const tip = byId("tip");

const formats = [0, 1, 2, 3].map((digits) => new Intl.NumberFormat("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits }));
const figure = (value, decimals = 3) => formats[decimals].format(value);
const plain = (value) => value.toLocaleString("en-US");
const timeLabel = (ms) => (ms >= 1000 ? `${plain(ms / 1000)} s` : `${plain(ms)} ms`);
const percent = (fraction) => `${(100 * fraction).toFixed(3)}%`;

function html(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function styled(node, style) {
  Object.assign(node.style, style);
  return node;
}

function fill(holder, children) {
  holder.replaceChildren();
  for (const child of children) holder.append(child); // there may be more than a call can take
  return holder;
}

function fillMenu(menu, choices) {
  fill(menu, choices.map(([value, text]) => new Option(text, value)));
}

// Returns about `count` round numbers from 0 to `most`.
function ticks(most, count, leastGap = 0) {
  const power = 10 ** Math.floor(Math.log10(most / count));
  const gap = Math.max(leastGap, power * [1, 2, 5, 10].find((factor) => most / (factor * power) <= count + 1e-9));
  return Array.from({ length: Math.floor(most / gap) + 1 }, (_, index) => Number((index * gap).toPrecision(12)));
}

// Returns a plot area with both axes. A tick is [its label, its place from 0 to 1].
function plot(yTicks, xTicks, ...content) {
  const lines = yTicks.map(([label, at]) => styled(html("div", "y-tick", html("span", "", label)), { bottom: percent(at) }));
  const labels = xTicks.map(([label, at]) => styled(html("span", "x-tick", label), { left: percent(at) }));
  return html("div", "plot", ...lines, ...labels, ...content);
}

const tipLine = (value, ...name) => html("p", "", html("span", "", ...name), html("span", "n", value));

function hideTip() {
  tip.replaceChildren();
  for (const node of document.querySelectorAll(".pointed")) node.classList.remove("pointed");
}

// Shows `lines` near `node`, and within the window. `x` is where the pointer is, if it is used.
function showTip(node, lines, x) {
  hideTip();
  node.classList.add("pointed");
  tip.append(...lines);
  const box = node.getBoundingClientRect(), room = document.documentElement.clientWidth;
  const from = x ?? (box.left + box.right) / 2;
  const left = from + 16 + tip.offsetWidth < room ? from + 16 : from - 16 - tip.offsetWidth;
  const below = Math.min(box.bottom, box.top + 48) + 6;
  const top = below + tip.offsetHeight < innerHeight ? below : Math.max(0, box.top - tip.offsetHeight - 6);
  styled(tip, { left: `${Math.max(4, left) + scrollX}px`, top: `${top + scrollY}px` });
}

// Makes a chart one stop for Tab, whose `count` items the arrow keys go through.
// `indexAt(event)` is the item at the pointer, or -1. `describe(index)` returns its element and its tip's lines.
// `choose(index)` and `stepDown(index, rows)`, for a grid, are optional.
function explore(chart, { name, count, indexAt, describe, choose, stepDown = (index, rows) => index + rows }) {
  const show = (index, x) => {
    chart.index = Math.max(0, Math.min(index, count - 1));
    showTip(...describe(chart.index), x);
  };
  const point = (event) => (indexAt(event) < 0 ? hideTip() : show(indexAt(event), event.clientX));
  Object.assign(chart, { tabIndex: 0, role: "application", ariaLabel: `${name}. The arrow keys show its figures.` });
  chart.classList.add("chart");
  chart.classList.toggle("choosable", Boolean(choose));
  chart.onpointermove = point;
  chart.onclick = (event) => {
    const index = indexAt(event);
    point(event);
    if (index >= 0) choose?.(index); // after the tip, as this may redraw the chart
  };
  chart.onpointerleave = (event) => event.pointerType === "mouse" && hideTip(); // after a tap, the tip stays
  chart.onfocus = () => chart.matches(":focus-visible") && show(chart.index ?? 0);
  chart.onblur = hideTip;
  chart.onkeydown = (event) => {
    const index = chart.index ?? 0, page = Math.ceil(count / 10);
    const moves = {
      ArrowLeft: index - 1, ArrowRight: index + 1, ArrowUp: stepDown(index, -1), ArrowDown: stepDown(index, 1),
      PageUp: index - page, PageDown: index + page, Home: 0, End: count - 1,
    };
    if (event.altKey || event.metaKey || event.ctrlKey) return; // Alt and Left is the browser's Back
    if (event.key in moves) show(moves[event.key]);
    else if (event.key === "Enter" || event.key === " ") choose?.(index);
    else if (event.key === "Escape") hideTip();
    else return;
    event.preventDefault();
  };
}

// The `indexAt` of a chart whose items are the elements `nodes`.
const indexAmong = (nodes) => (event) => nodes.indexOf(event.target.closest(".item"));

addEventListener("pointerdown", (event) => event.target.closest(".chart") || hideTip());
addEventListener("resize", hideTip);
