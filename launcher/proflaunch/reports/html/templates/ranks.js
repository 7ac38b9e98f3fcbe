// Draws the ranks and the profiled steps. Menus and charts are all set from one view, {measure, rank}, which is kept
// in the browser's history. So they agree after Back and after a reload.

const HIGHEST_SHOWN = 10;
const { measures, averaged, grid } = data.steps;
const meanSteps = numberedBars(data.steps.meanSteps), ranks = readRanks(data.steps);
const chooseRank = ({ rank }) => changeView({ rank });
const hasHeatMap = Boolean(grid.down) || ranks.size > MOST_ROWS;
const colourHeatMap = hasHeatMap ? buildHeatMap(byId("heat-map"), grid, ranks, chooseRank) : () => {};
let view;

// Cuts a flat list into rows of a number and a bar.
function numberedBars(flat) {
  const length = parts.length + 2;
  return Array.from({ length: flat.length / length }, (_, row) => flat.slice(row * length, (row + 1) * length));
}

function readRanks({ rankMeans, places, slow, stepCounts, rankSteps }) {
  const allSteps = numberedBars(rankSteps), slowRanks = new Set(slow);
  let end = 0;
  return new Map(numberedBars(rankMeans).map(([rank, ...bar], index) => {
    const steps = stepCounts[index] ? allSteps.slice(end, (end += stepCounts[index])) : null;
    return [rank, { rank, bar, steps, isSlow: slowRanks.has(rank), title: `rank ${rank}${places[index] && ` (${places[index]})`}` }];
  }));
}

function drawRankList(measure) {
  const ordered = [...ranks.values()].sort((a, b) => valueOf(measure, b.bar) - valueOf(measure, a.bar));
  const isCut = ordered.length > MOST_ROWS, isTime = measure.key === "time";
  const notes = isCut ? { [ordered.length >> 1]: "median", [ordered.length - 1]: "lowest" } : {};
  // A chosen rank that is not listed goes last, so that no row moves under the pointer.
  const places = [...ordered.keys()].filter((place) => !isCut || place < HIGHEST_SHOWN || notes[place]);
  const items = [...new Set([...places, ordered.indexOf(ranks.get(view.rank))])].filter((place) => place >= 0).map((place) => {
    const each = ordered[place], isChosen = each.rank === view.rank, isApart = isCut && place >= HIGHEST_SHOWN;
    const classes = [each.isSlow && "slow", isChosen && "chosen", isApart && "apart"].filter(Boolean).join(" ");
    const figures = [msText(valueOf(measure, each.bar)), ...(isTime ? [] : [msText(each.bar[0])])];
    return { ...each, label: `rank ${each.rank}`, note: notes[place] ?? (each.isSlow ? "slow" : ""), classes, figures };
  });
  const headings = [isCut ? `Highest ${HIGHEST_SHOWN} of ${plain(ranks.size)}` : "Highest first", `${measure.name}, ms`, ...(isTime ? [] : ["step time, ms"])];
  const only = parts.find((part) => part.key === measure.key)?.key;
  drawBars(byId("by-rank"), items, { name: "The ranks, highest first", headings, only, choose: chooseRank });
}

function drawSteps() {
  const own = view.rank === "" ? meanSteps : ranks.get(view.rank).steps, isAveraged = new Set(averaged);
  byId("by-step").hidden = !own;
  byId("steps-left-out").hidden = Boolean(own);
  const items = own?.map(([number, ...bar]) => {
    const note = isAveraged.has(number) ? "" : "left out";
    const title = `step ${number}${view.rank === "" ? "" : ` of rank ${view.rank}`}${note && " (not in the mean)"}`;
    return { label: `step ${number}`, note, title, bar, classes: note && "pale", figures: [msText(bar[0])] };
  });
  if (items) drawBars(byId("by-step"), items, { name: "The profiled steps", headings: ["", "step time, ms"] });
}

function drawView(wanted) {
  const measure = measures.find((each) => each.key === wanted?.measure) ?? measures[0];
  view = { measure: measure.key, rank: ranks.has(wanted?.rank) ? wanted.rank : "" };
  byId("rank").value = view.rank;
  drawSteps();
  if (ranks.size < 2) return;
  byId("measure").value = view.measure;
  byId("measure-note").hidden = measure !== measures[0];
  drawRankList(measure);
  colourHeatMap(measure, view.rank);
}

function changeView(wanted) {
  if (Object.entries(wanted).every(([key, value]) => view[key] === value)) return;
  drawView({ ...view, ...wanted });
  history.pushState(view, "");
}

// A link within the page makes an entry with no view, which keeps the current one.
function restoreView() {
  hideTip();
  drawView(history.state ?? view);
  history.replaceState(view, "");
}

byId("legend").append(...parts.map((part) => html("span", "", swatch(part), part.name)));
fillMenu(byId("rank"), [["", "all ranks (mean)"], ...[...ranks.keys()].map((rank) => [rank, `rank ${rank}`])]);
byId("rank").onchange = ({ target }) => changeView({ rank: target.value && Number(target.value) });
if (ranks.size > 1) {
  fillMenu(byId("measure"), measures.map((measure) => [measure.key, measure.name]));
  byId("measure").onchange = ({ target }) => changeView({ measure: target.value });
}
for (const link of document.querySelectorAll("a[data-view]")) {
  link.onclick = (event) => {
    event.preventDefault();
    drawView(JSON.parse(link.dataset.view));
    history.pushState(view, "");
    byId("measure").focus({ preventScroll: true });
    byId("ranks").scrollIntoView();
  };
}
addEventListener("popstate", restoreView);
restoreView();
