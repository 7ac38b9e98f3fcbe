// Draws the table of kernels, operators and copies, and sorts and filters it.

const FIRST_ROWS = 12, MORE_ROWS = 100;

function drawKernels({ levels, names, rows: packed, leftOut, stepMs }) {
  const all = packed.map(([level, index, family, stage, calls, ms, tflops]) => ({ level, name: names[index][0], fullName: names[index][1], family, stage, calls, ms, tflops }));
  const stages = [...new Set(all.map((row) => row.stage))].sort((a, b) => a - b);
  const columns = [
    { key: "name", heading: "Name and family" },
    stages.length > 1 && { key: "stage", heading: "Stage", text: (row) => row.stage ?? "" },
    { key: "calls", heading: "Calls", text: (row) => plain(row.calls) },
    { key: "ms", heading: "ms a step", text: (row) => figure(row.ms) },
    { key: "share", heading: "Share of step", text: (row) => `${figure((100 * row.ms) / (stepMs || 1), 1)}%` },
    all.some((row) => row.tflops) && { key: "tflops", heading: "TFLOP/s", text: (row) => (row.tflops === null ? "" : figure(row.tflops)) },
  ].filter(Boolean);
  const body = html("tbody"), status = html("span"), more = html("button", "", "Show more");
  let sortKey = "ms", direction = -1, limit = FIRST_ROWS;

  function compare(a, b) {
    const key = sortKey === "share" ? "ms" : sortKey;
    if (a[key] === null || b[key] === null) return (a[key] === null) - (b[key] === null); // unknown is always last
    return direction * (key === "name" ? a[key].localeCompare(b[key]) : a[key] - b[key]);
  }

  function drawRow(row, longest) {
    const title = [html("span", "code", row.name), " ", html("small", "", row.family)];
    const name = row.name === row.fullName ? title : [html("details", "", html("summary", "", ...title), html("p", "code muted", row.fullName))];
    const bar = html("td", "bar", styled(html("i", "comp_unsplit"), { width: percent(row.ms / longest) }));
    return html("tr", "", html("th", "", ...name), bar, ...columns.slice(1).map((column) => html("td", "n", column.text(row))));
  }

  function draw() {
    const words = byId("filter").value.toLowerCase().split(/\s+/), stage = byId("stage").value;
    const matches = (row) => words.every((word) => `${row.fullName} ${row.family}`.toLowerCase().includes(word));
    const rows = all.filter((row) => row.level === byId("level").value && (!stage || String(row.stage) === stage) && matches(row)).sort(compare);
    const longest = rows.reduce((most, row) => Math.max(most, row.ms), 0.001);
    fill(body, rows.slice(0, limit).map((row) => drawRow(row, longest)));
    headings.forEach((heading, index) => (heading.ariaSort = columns[index].key !== sortKey ? null : direction > 0 ? "ascending" : "descending"));
    const total = stage || stages.length < 2 ? `, which take ${figure(rows.reduce((sum, row) => sum + row.ms, 0), 1)} ms a step together` : "";
    status.textContent = [
      rows.length ? `${plain(Math.min(limit, rows.length))} of ${plain(rows.length)} rows${total}.` : "No row matches.",
      `Measured on the first profiled rank${stages.length > 1 ? " of each stage" : ""}.`,
      leftOut ? `kernels.csv has ${plain(leftOut)} shorter rows too.` : "",
    ].join(" ");
    more.hidden = rows.length <= limit;
  }

  const headings = columns.map(({ key, heading }) => {
    const button = html("button", "", heading);
    button.onclick = () => {
      direction = key === sortKey ? -direction : key === "name" || key === "stage" ? 1 : -1;
      sortKey = key;
      draw();
    };
    return html("th", key === "name" ? "" : "n", button);
  });
  more.onclick = () => {
    limit += MORE_ROWS;
    draw();
  };
  fillMenu(byId("level"), levels);
  fillMenu(byId("stage"), [["", "all"], ...stages.map((stage) => [String(stage), stage ?? "unknown"])]);
  byId("stage").parentNode.hidden = stages.length < 2;
  for (const id of ["level", "stage", "filter"]) byId(id).oninput = draw;
  const head = html("thead", "", html("tr", "", headings[0], html("td", "bar"), ...headings.slice(1)));
  byId("kernels").append(html("table", "", head, body), html("p", "note", more, status));
  draw();
}

drawKernels(data.kernels);
