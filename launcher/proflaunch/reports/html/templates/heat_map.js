// Draws every rank as a cell of a grid that follows the parallel axes, coloured by one measure.

const SHADES = 4; // page.css has the colours --heat0 to --heat4
const MOST_LARGE_CELLS = 2048;
const MIN_SPAN = 0.1; // the scale covers at least this share of a step, so that noise does not look like a fault
const AXIS_WORDS = {
  DP: "data parallel", TP: "tensor parallel", PP: "pipeline stage", SP: "sequence parallel",
  CP: "context parallel", EP: "expert parallel", FSDP: "sharding",
};

function shade(fraction) {
  const low = Math.min(Math.floor(fraction * SHADES), SHADES - 1);
  return `color-mix(in srgb, var(--heat${low + 1}) ${percent(fraction * SHADES - low)}, var(--heat${low}))`;
}

// Returns a panel's element, and its cells line by line. A cell's `of` is its rank, if one was profiled there.
function heatPanel({ title, columns, rows }, grid, ranks, isLabelled) {
  const width = rows[0][1].length;
  const axisLabel = (className, axis, value, isShown) =>
    html("span", className, isLabelled ? (axis in AXIS_WORDS ? `${axis} ${value}` : "") : isShown ? value : "");
  const every = Math.max(2, 2 ** Math.ceil(Math.log2(width / 8)));
  const top = columns.map((column, index) => axisLabel("across", grid.across, column, index % every === 0));
  const cell = (rank) => Object.assign(html("span", ranks.has(rank) ? "item" : ""), { of: ranks.get(rank) });
  const lines = rows.map(([, row]) => Array.from({ length: width }, (_, column) => cell(row[column])));
  const body = rows.flatMap(([label], index) => [axisLabel("down", grid.down, label, index % (width > 16 ? 4 : 2) === 0), ...lines[index]]);
  const cells = fill(html("div", "cells"), [...(top.length ? [html("span"), ...top] : []), ...body]);
  cells.style.gridTemplateColumns = `auto repeat(${width}, minmax(0, 1fr))`;
  return { node: styled(html("div", "panel", html("b", "", title), cells), { width: `calc(28px + ${width} * var(--cell))` }), lines };
}

// Builds the map, and returns the function that colours it by a measure and marks the chosen rank.
function buildHeatMap(holder, grid, ranks, choose) {
  const isLabelled = ranks.size <= 64 && grid.panels.every((panel) => panel.rows[0][1].length <= 8);
  const panels = grid.panels.map((panel) => heatPanel(panel, grid, ranks, isLabelled));
  const lines = panels.flatMap((panel) => panel.lines), cells = lines.flat().filter((cell) => cell.of);
  const map = fill(html("div", `panels ${isLabelled ? "labelled" : ranks.size > MOST_LARGE_CELLS ? "dense tiny" : "dense"}`), panels.map((panel) => panel.node));
  const stepDown = (index, by) => {
    const line = lines.findIndex((each) => each.includes(cells[index]));
    const next = cells.indexOf(lines[line + by]?.[lines[line].indexOf(cells[index])]);
    return next < 0 ? index : next;
  };
  const describe = (index) => [cells[index], barTip(cells[index].of.title, cells[index].of.bar)];
  explore(map, { name: "A heat map of the ranks", count: cells.length, indexAt: indexAmong(cells), describe, stepDown, choose: (index) => choose(cells[index].of) });

  const axis = (way, name) => name && `${way}: ${name in AXIS_WORDS ? `${AXIS_WORDS[name]} (${name})` : name}.`;
  const scale = html("span", "scale");
  const slowKey = cells.some(({ of }) => of.isSlow) ? html("span", "", html("i", "swatch slow"), "slow rank") : "";
  const axes = html("span", "muted", ["A cell is a rank.", axis("Across", grid.across), axis("Down", grid.down)].join(" "));
  holder.append(html("p", "legend", scale, slowKey, axes), map);

  return (measure, chosen) => {
    const least = cells.reduce((us, { of }) => Math.min(us, valueOf(measure, of.bar)), Infinity);
    const most = cells.reduce((us, { of }) => Math.max(us, valueOf(measure, of.bar), least + MIN_SPAN * of.bar[0]), least);
    scale.replaceChildren(`${msText(least, 1)} ms`, html("i", "ramp"), `${msText(most, 1)} ms`);
    for (const cell of cells) {
      const us = valueOf(measure, cell.of.bar), fraction = (us - least) / (most - least || 1);
      styled(cell, { background: shade(fraction), color: fraction > 0.6 ? "var(--card)" : "" });
      cell.classList.toggle("slow", cell.of.isSlow);
      cell.classList.toggle("chosen", cell.of.rank === chosen);
      if (isLabelled) cell.replaceChildren(html("b", "", `rank ${cell.of.rank}`), msText(us, 1));
    }
  };
}
