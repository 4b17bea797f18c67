"use strict";
// Names and answers are only ever set as text, never as markup.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// Keeps the present choice where it is still on offer.
function offer(select, names, otherwise = names[0]) {
  const chosen = names.includes(select.value) ? select.value : otherwise;
  select.replaceChildren(...names.map((name) => new Option(name, name)));
  select.value = chosen;
}

function addTableFilters(bar) {
  const table = document.getElementById(bar.dataset.table);
  const rows = [...table.tBodies[0].rows];
  if (rows.length <= 10) return;
  const textOf = (row, index) => row.cells[index].firstChild.textContent.trim();
  const filters = [];
  const apply = () => {
    for (const row of rows) {
      row.hidden = !filters.every(({ select, index }) => !select.value || select.value === textOf(row, index));
    }
  };
  for (const heading of table.querySelectorAll("th.text")) {
    const index = heading.cellIndex;
    const values = [...new Set(rows.map((row) => textOf(row, index)))];
    if (values.length < 2) continue;
    const select = element("select", "", new Option("all", ""), ...values.map((value) => new Option(value, value)));
    select.name = heading.textContent;
    // The mean comes first, and is what most readers want, if every pair has the same one.
    const means = values.filter((value) => value.startsWith("mean of "));
    if (select.name === "benchmark" && means.length === 1) select.value = means[0];
    select.addEventListener("change", apply);
    filters.push({ select, index });
    bar.append(element("label", "", heading.textContent, select));
  }
  apply();
}

function startBrowser(sets) {
  const PAGE = 10;
  const [model, benchmark, first, second, show, search, count, problems, more] =
    ["model", "benchmark", "first", "second", "show", "search", "count", "problems", "more"]
      .map((id) => document.getElementById(id));
  let limit = PAGE;

  function answerCard(set, problem, side) {
    const objective = set.objectives[side];
    const answer = problem.answers[side];
    const verdict = objective.verdicts[problem.index] === "1" ? "right" : "wrong";
    const facts = [
      answer.found ? `extracted: ${answer.found}` : "no answer extracted",
      answer.tokens && `${answer.tokens} tokens${answer.cut ? ", truncated" : ""}`,
      `seed ${objective.seed}`,
    ];
    const text = element("pre", "", answer.text);
    text.tabIndex = 0;
    return element("div", "answer",
      element("h4", "", objective.label, " ", element("span", `badge ${verdict}`, verdict)),
      element("p", "note", facts.filter(Boolean).join(" · ")),
      text);
  }

  function problemCard(set, problem, sides) {
    return element("article", "card problem",
      element("p", "note", `Problem ${problem.id} · gold answer: ${problem.gold}`),
      element("p", "question", problem.question),
      element("div", "halves", ...[...new Set(sides)].map((side) => answerCard(set, problem, side))));
  }

  function chosenSet() {
    offer(model, [...new Set(sets.map((set) => set.model))]);
    const ofModel = sets.filter((set) => set.model === model.value);
    offer(benchmark, ofModel.map((set) => set.benchmark));
    const set = ofModel[benchmark.selectedIndex];
    const labels = set.objectives.map((objective) => objective.label);
    offer(first, labels);
    offer(second, labels, labels[1] ?? labels[0]);
    return set;
  }

  function draw() {
    const set = chosenSet();
    const sides = [first.selectedIndex, second.selectedIndex];
    const [a, b] = sides.map((side) => set.objectives[side].verdicts);
    const fits = (index) =>
      show.value === "all" || (show.value === "disagree" ? a[index] !== b[index] : a[index] + b[index] === show.value);
    const total = [...a].filter((_, index) => fits(index)).length;
    const here = set.problems.filter((problem) => fits(problem.index));
    const word = search.value.trim().toLowerCase();
    const found = here.filter((problem) =>
      [problem.id, problem.question, problem.gold, ...sides.map((side) => problem.answers[side].text)]
        .some((text) => text.toLowerCase().includes(word)));
    count.textContent = `${total} of ${a.length} problems.`
      + (here.length < total ? ` This page holds the texts of ${here.length} of them.` : "")
      + (word ? ` The search finds ${found.length}.` : "");
    problems.replaceChildren(...found.slice(0, limit).map((problem) => problemCard(set, problem, sides)));
    more.hidden = found.length <= limit;
  }

  for (const control of [model, benchmark, first, second, show, search]) {
    control.addEventListener("input", () => { limit = PAGE; draw(); });
  }
  more.addEventListener("click", () => { limit += 2 * PAGE; draw(); });
  if (sets[0].objectives.length === 1) show.value = "all";
  draw();
}

document.querySelectorAll(".filters[data-table]").forEach(addTableFilters);
const data = document.getElementById("data");
if (data) startBrowser(JSON.parse(data.textContent));
