// Draws stacked bars of a step's parts. A bar is [time, ...parts], in microseconds.

const MOST_ROWS = 16; // more steps than this are drawn as columns, and of more ranks only the highest are listed
const { parts } = data.steps;

const msText = (us, decimals = 3) => figure(us / 1000, decimals);
const valueOf = (measure, bar) => measure.columns.reduce((sum, column) => sum + bar[column], 0);
const swatch = (part) => html("i", `swatch ${part.key}`);
const barTip = (title, bar) => [
  tipLine(`${msText(bar[0])} ms`, html("b", "", title)),
  ...parts.map((part, index) => tipLine(`${msText(bar[index + 1])} ms`, swatch(part), part.name)),
];

// `side` is "width" or "height". With `only`, the other parts are pale.
function stackedBar(bar, longest, side, only) {
  const piece = (part, index) => styled(html("i", part.key + (only && only !== part.key ? " pale" : "")), { [side]: percent(bar[index + 1] / longest) });
  return html("span", "stack-bar", ...parts.map(piece));
}

function barRow(className, label, bar, figures) {
  return html("div", className, html("span", "label", ...label), bar, ...figures.map((text) => html("span", "n", text)));
}

// An item is {label, note, title, bar, classes, figures}. `headings` are of the labels, and then of each figure.
function drawBars(holder, items, { name, headings, only, choose }) {
  const longest = items.reduce((most, item) => Math.max(most, item.bar[0]), 1);
  let nodes;
  if (items.length <= MOST_ROWS) {
    const label = (item) => [html("span", "", item.label), html("small", "", item.note ?? "")];
    nodes = items.map((item) => barRow(`item ${item.classes}`, label(item), stackedBar(item.bar, longest, "width", only), item.figures));
    holder.replaceChildren(html("div", "rows", barRow("head", [headings[0]], html("span", "stack-bar"), headings.slice(1)), ...nodes));
  } else {
    nodes = items.map((item) => html("div", `item ${item.classes}`, stackedBar(item.bar, longest, "height", only)));
    const xTicks = ticks(items.length - 1, 5, 1).map((index) => [items[index].label, (index + 0.5) / items.length]);
    const yTicks = ticks(longest / 1000, 4).map((ms) => [timeLabel(ms), (1000 * ms) / longest]);
    holder.replaceChildren(plot(yTicks, xTicks, fill(html("div", items.length > 100 ? "columns dense" : "columns"), nodes)));
  }
  const describe = (index) => [nodes[index], barTip(items[index].title, items[index].bar)];
  explore(holder, { name, count: items.length, indexAt: indexAmong(nodes), describe, choose: choose && ((index) => choose(items[index])) });
}
