// The filters of the tables of differences. A pair's row is followed by its mirror, which is the same comparison seen
// from its other side.

const NOT_COMPARED = " Two rows are compared if they have a benchmark in common, and differ in the objective or in one swept setting.";
const isMirror = (row) => row?.classList.contains("mirror");
const cellText = (cell) => [...cell.childNodes].map((node) => (node.nodeName === "SMALL" ? "" : node.textContent)).join("").trim();

function addTableViews() {
  for (const bar of document.querySelectorAll(".filters[data-table]")) {
    const name = bar.dataset.table;
    addView(name, `table-${name}`, tableView(name));
  }
}

// The mean is what most readers want. It is chosen at first only if that hides no pair altogether.
function usualBenchmark(texts, column, headings) {
  const names = ["model", "objective", "against", "change"].map((own) => headings.indexOf(own)).filter((index) => index >= 0);
  const count = (rows) => new Set(rows.map((row) => names.map((index) => row[index]).join("\n"))).size;
  const means = distinct(texts.map((row) => row[column])).filter((value) => value.startsWith("mean of "));
  return means.find((mean) => count(texts.filter((row) => row[column] === mean)) === count(texts)) ?? "";
}

// Returns the table's rows, the text of their cells, and a filter for each column of names that differ.
function readTable(name) {
  const table = byId(name);
  const rows = [...table.tBodies[0].rows];
  const headings = [...table.tHead.rows[0].cells].map((heading) => (heading.classList.contains("text") ? heading.textContent : null));
  const texts = rows.map((row) => headings.map((heading, column) => heading && cellText(row.cells[column])));
  const isShort = rows.length <= 10 && !rows.some(isMirror);
  const filters = headings
    .map((heading, column) => ({ heading, column, values: distinct(texts.map((row) => row[column])) }))
    .filter(({ heading, values }) => heading && values.length > 1 && !isShort)
    .map((filter) => ({ ...filter, usual: filter.heading === "benchmark" ? usualBenchmark(texts, filter.column, headings) : "" }));
  return { rows, texts, filters, hasPairs: headings.includes("against") };
}

function addFilter(name, heading) {
  const select = element("select");
  select.name = heading;
  select.dataset.choice = `${name}.${heading}`;
  document.querySelector(`[data-table="${name}"]`).append(element("label", "", heading, select));
}

function tableView(name) {
  let table = null;
  return () => {
    if (!byId(name)) return;
    const { rows, texts, filters, hasPairs } = (table ??= readTable(name));
    const active = filters.map((filter) => {
      if (!controlOf(`${name}.${filter.heading}`)) addFilter(name, filter.heading);
      return { ...filter, value: offer(`${name}.${filter.heading}`, ["", ...filter.values], filter.usual, (value) => value || "all") };
    }).filter(({ value }) => value);
    const fits = (index) => active.every(({ column, value }) => texts[index][column] === value);
    const isShown = rows.map((row, index) => fits(index) && !(isMirror(row) && fits(index - 1)));
    rows.forEach((row, index) => { if (row.hidden === isShown[index]) row.hidden = !isShown[index]; });
    const shown = [...rows.keys()].filter((index) => isShown[index]);

    const status = byId(`${name}-filtered`);
    const where = active.map(({ heading, value }) => `${heading} is ${value}`).join(" and ");
    const isOfTwoRows = hasPairs && ["objective", "against"].every((own) => active.some(({ heading }) => heading === own));
    fill(status, breakable(shown.length
      ? `Showing ${shown.length} of ${rows.filter((row) => !isMirror(row)).length} rows, where ${where}.`
      : `There is no row where ${where}.${isOfTwoRows ? NOT_COMPARED : ""}`));
    status.hidden = !active.length;

    const saving = document.querySelector(`[data-saves="${name}"]`);
    saving.firstChild.textContent = active.length ? "Save these rows as" : "Save as";
    saving.onclick = (event) => {
      if (!active.length || !event.target.download) return; // the link itself holds the whole table
      event.preventDefault();
      saveRows(name, shown, event.target.download).catch(showFailure);
    };
  };
}

async function saveRows(name, indices, file) {
  const { csv: [header, ...lines], tex } = await block(`table/${name}`);
  if (file.endsWith(".csv")) downloadCsv(file, [header, ...indices.map((index) => lines[index])].join(""));
  else download(file, latexFloats(tex, indices));
}

// A table that is longer than a page becomes several floats.
function latexFloats(tex, indices) {
  const lines = [tex.opening];
  let height = 0;
  let floats = 1;
  for (const index of indices) {
    if (height && height + tex.heights[index] > tex.float_lines) {
      lines.push(tex.closing, ...(floats++ % tex.pending_floats ? [] : ["\\clearpage"]), tex.continuation);
      height = 0;
    }
    lines.push(tex.rows[index]);
    height += tex.heights[index];
  }
  return `${[...lines, tex.closing].join("\n")}\n`;
}
