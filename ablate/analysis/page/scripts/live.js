// Keeps the page of `ablate watch` current, and the reader's place in it.

const POLL_MILLISECONDS = 1000;
const NO_SERVER = "The server does not answer, so this page stands still. It goes on once `python -m ablate watch` can be reached again.";
let state = null;

function warn(text) {
  byId("stale").textContent = text;
  byId("stale").hidden = !text;
}

// Once the server answers again, all is drawn anew.
function showFailure(error) {
  if (!(error instanceof Unreachable)) return reportError(error);
  state = null;
  return warn(NO_SERVER);
}

function stateRow(cell, known) {
  const { row, run } = known.get(cell.id) ?? {};
  const name = run ? element("a", "", breakable(`${row.label}, seed ${run.seed}`)) : breakable(cell.id);
  if (run) name.href = runAddress(row, run);
  const bar = Object.assign(element("progress"), { max: cell.steps || 1, value: cell.step });
  const collapse = run?.marks.find((mark) => mark.kind === "collapse")?.text;
  const cells = {
    cell: element("td", "", name, " ", run && element("small", "", breakable(cell.id))),
    state: element("td", "", element("span", `badge ${cell.state}`, cell.state)),
    step: element("td", "number", ...(cell.steps ? [bar, `${cell.step}/${cell.steps}`] : ["–"])),
    reward: element("td", "number", numberText(cell.reward, 3)),
    "time left": element("td", "number", cell.left ?? "–"),
    note: element("td", "", [cell.note, collapse].filter(Boolean).join("; ") || null),
  };
  Object.entries(cells).forEach(([heading, own]) => { own.dataset.heading = heading; });
  return Object.assign(element("tr", "", ...Object.values(cells)), { id: `cell-${cell.id}` });
}

async function drawProgress() {
  const { rows } = await block("contents");
  if (!state) return;
  const known = new Map(rows.flatMap((row) => row.runs.map((run) => [run.id, { row, run }])));
  fill(byId("summary"), ...state.summary.map((sentence) => element("p", "", sentence)));
  fill(byId("states").tBodies[0], ...state.cells.map((cell) => stateRow(cell, known)));
}

// Returns a function that scrolls what is now at the top of the window back there, whatever has grown above it.
function keepPlace() {
  const top = document.querySelector("nav").getBoundingClientRect().bottom;
  const isBelowTheTop = (own) => own.getBoundingClientRect().bottom > top;
  let anchor = null;
  for (let parent = scrollY > 0 && document.querySelector("main"); parent; parent = [...parent.children].find(isBelowTheTop)) {
    anchor = parent;
    if (parent.matches(".scroll, .panel, .toggles, p, pre")) break;
  }
  const before = anchor?.getBoundingClientRect().top;
  return () => {
    if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - before);
  };
}

async function patchPage() {
  const fresh = new DOMParser().parseFromString(new TextDecoder().decode(await ask("./")), "text/html");
  const returnToPlace = keepPlace();
  document.title = fresh.title;
  for (const part of ["header", "nav", "main"]) patch(document.querySelector(part), fresh.querySelector(part));
  addTableViews();
  for (const bar of document.querySelectorAll(".filters[data-table]")) views.get(bar.dataset.table).draw();
  returnToPlace();
}

// A row's label grows when a new cell differs from it in another setting. The reader's choices follow its runs.
function followLabels(earlierRows, rows) {
  const labels = new Map(rows.flatMap((row) => row.runs.map((run) => [run.id, row.label])));
  const renamed = new Map(earlierRows.map((row) => [row.label, labels.get(row.runs[0].id)]));
  const earlier = String(choices);
  for (const name of [...choices.keys()].filter((own) => /^(run\.row|curves\.hidden|plots\.hidden_.*)$/.test(own))) {
    choices.set(name, chosenList(name).map((label) => renamed.get(label) ?? label).join("\n"));
  }
  if (String(choices) !== earlier) history.replaceState(null, "", `?${choices}${location.hash}`);
}

async function refresh() {
  const [before, latest] = [state, await askForBlock({ name: "state" })];
  const earlierContents = await block("contents");
  if (latest.page !== before?.page) await patchPage();
  const changed = Object.keys(latest.versions).filter((name) => latest.versions[name] !== before?.versions[name]);
  [state, versions] = [latest, latest.versions];
  if (earlierContents && changed.includes("contents")) followLabels(earlierContents.rows, (await block("contents")).rows);
  warn(latest.error && `The findings and tables could not be brought up to date: ${latest.error}`);
  const stale = ["progress"];
  if (changed.some((name) => name === "contents" || name.startsWith("metrics/"))) stale.push("curves", "run");
  if (changed.includes("contents")) stale.push("plots");
  if (changed.includes("answers")) stale.push("answers");
  await redraw(...stale);
}

async function keepCurrent() {
  if (!document.hidden) await refresh().catch(showFailure);
  setTimeout(keepCurrent, POLL_MILLISECONDS);
}

async function startLive() {
  addView("progress", "progress", drawProgress);
  byId("states").addEventListener("click", (event) => {
    const link = event.target.closest("a");
    if (!link || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    openRun(link);
  });
  await refresh().catch(showFailure);
  setTimeout(keepCurrent, POLL_MILLISECONDS);
}
