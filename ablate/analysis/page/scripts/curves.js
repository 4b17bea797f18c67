// The curves of training, for any logged metric, and the plots of accuracy.

const USUAL_METRICS = ["reward", "accuracy", "length", "entropy", "kl", "grad_norm"];
const WINDOWS = [1, 3, 5, 10, 20, 50, 100];
const MOST_BANDS = 8;
const fittingWindow = (steps) => Math.min(Math.max(Math.floor(steps / 25), 1), 50); // as in the static figures

// Returns the runs of a row in groups, each of which is one line. The end of a shorter run would bend a mean, so a run
// that lags behind or has diverged gets a thin line of its own.
function groupsOf(row, seeds) {
  const runs = row.runs.filter((run) => run.steps && (["mean", "each"].includes(seeds) || seeds === String(run.seed)));
  const alone = (run) => ({ row, runs: [run], steps: run.steps, label: `${row.label}, seed ${run.seed}`, isThin: runs.length > 1 });
  if (seeds !== "mean" || !runs.length) return runs.map(alone);
  const finished = runs.filter((run) => run.state === "done").map((run) => run.steps);
  const steps = finished.length ? Math.min(...finished) : Math.max(...runs.map((run) => run.steps));
  const averaged = runs.filter((run) => run.steps >= steps);
  const label = averaged.length < row.runs.length ? `${row.label} (${averaged.length} of ${row.runs.length} seeds)` : row.label;
  return [{ row, runs: averaged, steps, label }, ...runs.filter((run) => run.steps < steps).map(alone)];
}

function positionsOf({ runs, steps }, axis) {
  if (axis === "steps") return stepsUpTo(steps);
  return runs.every((run) => run.tokens) ? meanOf(runs.map((run) => run.tokens), steps) : null;
}

function lineOf(group, metric, hasBand) {
  const { row, runs, steps, label, isThin, x, window } = group;
  const seeds = runs.map((run) => smoothed(run, metric, window));
  const loggedAt = (index) => runs.reduce((sum, run) => sum + run.series(metric)[index], 0) / runs.length;
  return {
    row: row.label,
    colour: row.colour,
    dashes: row.dashes,
    label,
    isThin,
    x,
    y: meanOf(seeds, steps),
    loggedAt: window > 1 ? loggedAt : null,
    band: hasBand && runs.length > 1 ? rangeOf(seeds, steps) : null,
  };
}

// A collapse that only the test shows may be dated just after the last step.
function marksOf({ row, runs, x }) {
  return runs.flatMap((run) => run.marks.filter(({ kind, step }) => kind === "collapse" || step <= x.length).map(({ kind, step, text }) => ({
    kind,
    x: x[Math.min(step, x.length) - 1],
    colour: row.colour,
    text: kind === "collapse" ? `${row.label}, seed ${run.seed}, ${text}` : `${row.label}, ${text}`,
  })));
}

// Draws a view's list of all metrics that these runs have logged, and returns the chosen ones.
function chooseMetrics(view, runs) {
  const logged = distinct(runs.flatMap((run) => run.metrics));
  const offered = distinct([...USUAL_METRICS.filter((metric) => logged.includes(metric)), ...logged]);
  const isSupervised = runs.some((run) => run.steps && !(run.metrics.includes("reward") && Number.isFinite(run.series("reward")[0])));
  const usual = [...USUAL_METRICS, "turns", ...(isSupervised ? ["loss"] : [])];
  const chosen = offered.filter((metric) => (chosenList(`${view}.metrics`) ?? usual).includes(metric));
  const list = byId(`${view}-metrics`).lastElementChild;
  toggles(list, offered.map((name) => ({ name })), chosen, (ticked) => choose(`${view}.metrics`, ticked.join("\n")));
  return chosen;
}

function zoomOf(name) {
  const ends = chosenList(name)?.map(Number);
  return { zoom: ends?.length === 2 && ends[0] < ends[1] && ends.every(Number.isFinite) ? ends : null, onZoom: (range) => choose(name, range?.join("\n") ?? null) };
}

function curvesNote(groups, seeds, hasBands, leftOut) {
  const windows = distinct(groups.map((group) => group.window)).sort((a, b) => a - b);
  const span = windows.length > 1 ? `${windows[0]} to ${windows.at(-1)}` : windows[0];
  const isAveraged = groups.some((group) => group.runs.length > 1);
  return [
    windows.at(-1) > 1 ? `Each point is the mean of the last ${span} steps.` : "Each step is shown as it was logged.",
    isAveraged && "Lines are means over seeds.",
    isAveraged && hasBands && "Bands run from the lowest to the highest seed.",
    seeds === "mean" && groups.some((group) => group.isThin) && "A seed with fewer steps has a thin line of its own.",
    leftOut.length > 0 && `These generate no tokens, and are left out: ${leftOut.join("; ")}.`,
  ].filter(Boolean).join(" ");
}

function csvField(value) {
  if (typeof value !== "string") return Number.isFinite(value) ? value : "";
  const text = /^\s*[=+\-@＝＋－＠]/.test(value) ? `'${value}` : value; // a spreadsheet would run a formula
  return /[",\n\r]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

// Saves each step of each run that is shown: the chosen metrics as they were logged, and as they are smoothed.
function saveCurves(groups, metrics) {
  const isSmoothed = groups.some((group) => group.window > 1);
  const names = metrics.flatMap((metric) => (isSmoothed ? [metric, `${metric}_smoothed`] : [metric]));
  const table = [["model", "objective", "seed", "cell", "step", "tokens_so_far", ...names]];
  for (const { row, runs, window } of groups) {
    for (const run of runs) {
      const columns = metrics.flatMap((metric) => {
        if (!run.metrics.includes(metric)) return isSmoothed ? [[], []] : [[]];
        const means = smoothed(run, metric, window).map((mean) => Number(mean.toPrecision(6)));
        return isSmoothed ? [run.series(metric), means] : [run.series(metric)];
      });
      for (const step of stepsUpTo(run.steps)) {
        table.push([row.model, row.label, run.seed, run.id, step, run.tokens?.[step - 1], ...columns.map((values) => values[step - 1])]);
      }
    }
  }
  downloadCsv("curves.csv", table.map((fields) => `${fields.map(csvField).join(",")}\n`).join(""));
}

async function drawCurves() {
  const contents = await block("contents");
  if (!contents.rows.length) return;
  const model = offer("curves.model", distinct(contents.rows.map((row) => row.model)));
  const rows = await Promise.all(contents.rows.filter((row) => row.model === model)
    .map(async (row) => ({ ...row, runs: await Promise.all(row.runs.map(withMetrics)) })));
  const runs = rows.flatMap((row) => row.runs);

  const axis = restore("curves.axis", contents.by_tokens ? "tokens" : "steps");
  const eachSeed = distinct(runs.map((run) => run.seed)).sort((a, b) => a - b).map(String);
  const seeds = offer("curves.seeds", ["mean", "each", ...eachSeed], "mean",
    (value) => ({ mean: "their mean", each: "a line for each" })[value] ?? `only seed ${value}`);
  const windows = distinct([...WINDOWS, contents.smoothing ?? 1]).sort((a, b) => a - b).map(String);
  const smoothing = offer("curves.smoothing", ["fitting", ...windows], String(contents.smoothing ?? "fitting"),
    (value) => ({ fitting: "to suit each run's length", 1: "none" })[value] ?? `${value} steps`);
  const isLog = restore("curves.scale", "linear") === "log";
  const metrics = chooseMetrics("curves", runs);
  const legend = rows.map((row) => ({ ...row, row: row.label, x: { length: Math.max(...row.runs.map((run) => run.steps)) } }));
  const hidden = drawLegend(byId("curves-legend"), byId("curves-charts"), "curves.hidden", legend);

  const shown = rows.filter((row) => !hidden.includes(row.label));
  const all = shown.flatMap((row) => groupsOf(row, seeds))
    .map((group) => ({ ...group, x: positionsOf(group, axis), window: Number(smoothing) || fittingWindow(group.steps) }));
  const groups = all.filter((group) => group.x);
  const hasBands = shown.length <= MOST_BANDS;
  const common = { xLabel: axis === "steps" ? "Step" : "Tokens", hasOwnX: axis === "tokens", isLog, ...zoomOf(`curves.zoom_${axis}`) };
  showCharts(byId("curves-charts"), metrics.map((metric) => {
    const having = groups.filter((group) => group.runs.every((run) => run.metrics.includes(metric)));
    const makeLines = () => having.map((group) => lineOf(group, metric, hasBands));
    return { ...common, title: metric, makeLines, marks: having.flatMap(marksOf) };
  }));
  const leftOut = distinct(all.filter((group) => !group.x).map((group) => group.row.label));
  byId("curves-note").textContent = runs.some((run) => run.steps) ? curvesNote(groups, seeds, hasBands, leftOut) : "No step has been logged yet.";
  Object.assign(byId("curves-unzoom"), { hidden: !common.zoom, onclick: () => common.onZoom(null) });
  byId("curves-save").onclick = () => saveCurves(groups, metrics);
}

function drawPlot(card, plot) {
  const [title, legend, charts, caption] = card.children;
  title.textContent = plot.title;
  caption.textContent = plot.caption;
  const linesOf = (panel) => panel.lines.map((line) => ({ ...line, row: line.label }));
  const rows = new Map(plot.panels.flatMap(linesOf).map((line) => [line.row, line]));
  const hidden = drawLegend(legend, charts, `plots.hidden_${plot.name}`, [...rows.values()]);
  showCharts(charts, plot.panels.map((panel) => {
    const lines = linesOf(panel).filter((line) => !hidden.includes(line.row));
    return {
      title: `${panel.y_label} of ${panel.title}`,
      xLabel: panel.x_label,
      xTicks: panel.x_ticks.length ? panel.x_ticks : null,
      isFractional: panel.lines.some((line) => !line.x.every(Number.isInteger)),
      makeLines: () => lines.map((line) => (lines.length > MOST_BANDS ? { ...line, band: null } : line)),
      marks: lines.flatMap((line) => line.marks.map((mark) => ({ ...mark, colour: line.colour }))),
    };
  }));
}

async function drawPlots() {
  const { plots } = await block("contents");
  const ids = plots.map((plot) => `plot-${plot.name}`);
  [...byId("plots").children].filter((card) => !ids.includes(card.id)).forEach((card) => card.remove());
  plots.forEach((plot, index) => {
    if (!byId(ids[index])) {
      const parts = [element("h3"), element("div", "toggles legend"), element("div", "panels"), element("p", "note")];
      byId("plots").append(Object.assign(element("article", "card", ...parts), { id: ids[index] }));
    }
    drawPlot(byId(ids[index]), plot);
  });
}

function startCurves() {
  addView("curves", "curves", drawCurves);
  addView("plots", "plots", drawPlots);
}
