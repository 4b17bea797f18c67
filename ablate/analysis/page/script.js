"use strict";
// Names and answers are only ever set as text, never as markup.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// The address holds every choice, so that a view can be linked, and so that Back finds it as it was left.
// Each view draws itself and its controls from the address alone.
const views = [];
let choices = new URLSearchParams(location.search);

function choose(name, value) {
  choices.set(name, value);
  views.filter((view) => name.startsWith(`${view.name}.`)).forEach((view) => view.draw());
  try {
    history.replaceState(null, "", `?${choices}${location.hash}`);
  } catch {
    // A preview in a sandbox may not change its address. The choice holds all the same.
  }
}

function drawAll() {
  choices = new URLSearchParams(location.search);
  views.forEach((view) => view.draw());
}

// Shows the address's choice where that is on offer, and returns what is shown.
function restore(select, name, otherwise) {
  const offered = [...select.options].some((option) => option.value === choices.get(name));
  select.value = offered ? choices.get(name) : otherwise;
  return select.value;
}

function addTableFilters(bar) {
  const name = bar.dataset.table;
  const table = document.getElementById(name);
  const status = document.getElementById(`${name}-filtered`);
  // A pair's row is followed by its mirror, which is the same comparison seen from its other side.
  const everyRow = [...table.tBodies[0].rows];
  const isMirror = (row) => row?.classList.contains("mirror");
  const rows = everyRow.filter((row) => !isMirror(row));
  if (rows.length <= 10 && rows.length === everyRow.length) return;
  const textOf = (row, index) => row.cells[index].firstChild?.textContent.trim() ?? "";
  const filters = [];
  for (const heading of table.querySelectorAll("th.text")) {
    const index = heading.cellIndex;
    const values = [...new Set(everyRow.map((row) => textOf(row, index)))];
    if (values.length < 2) continue;
    const select = element("select", "", new Option("all", ""), ...values.map((value) => new Option(value, value)));
    select.name = heading.textContent;
    select.autocomplete = "off";
    // The mean comes first, and is what most readers want, if every pair has the same one.
    const means = values.filter((value) => value.startsWith("mean of "));
    const usual = select.name === "benchmark" && means.length === 1 ? means[0] : "";
    select.addEventListener("change", () => choose(`${name}.${select.name}`, select.value));
    filters.push({ select, index, usual });
    bar.append(element("label", "", heading.textContent, select));
  }

  function draw() {
    const active = filters.filter(({ select, usual }) => restore(select, `${name}.${select.name}`, usual));
    const fits = (row) => active.every(({ select, index }) => select.value === textOf(row, index));
    for (const row of everyRow) {
      row.hidden = !fits(row) || (isMirror(row) && fits(row.previousElementSibling));
    }
    const shown = everyRow.filter((row) => !row.hidden).length;
    const where = active.map(({ select }) => `${select.name} is ${select.value}`).join(" and ");
    status.textContent = shown ? `Showing ${shown} of ${rows.length} rows, where ${where}.` : `There is no row where ${where}.`;
    status.hidden = !active.length;
  }
  views.push({ name, draw });
}

function startBrowser(sets) {
  const PAGE = 10;
  const [model, benchmark, first, second, show, search, count, problems, more] =
    ["model", "benchmark", "first", "second", "show", "search", "count", "problems", "more"]
      .map((id) => document.getElementById(id));
  const squeezed = (text) => text.toLowerCase().replace(/\s+/g, "");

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
    const card = element("article", "card problem",
      element("p", "note", `Problem ${problem.id} · gold answer: ${problem.gold}`),
      element("p", "question", problem.question),
      element("div", "halves", ...[...new Set(sides)].map((side) => answerCard(set, problem, side))));
    card.tabIndex = -1;
    return card;
  }

  // The options are replaced only if they change, since that would close a list that is open.
  function offer(select, names, otherwise = names[0]) {
    if ([...select.options].map((option) => option.value).join("\n") !== names.join("\n")) {
      select.replaceChildren(...names.map((name) => new Option(name, name)));
    }
    return restore(select, `answers.${select.id}`, otherwise);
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

  // A search looks through all problems, whatever their verdicts, and ignores spaces. The one with that id comes first.
  function searched(set, sides, word) {
    const isIt = (problem) => [word, word.replace(/^problem/, "")].includes(squeezed(problem.id));
    const mentions = (problem) => [problem.id, problem.question, problem.gold, ...sides.map((side) => problem.answers[side].text)]
      .some((text) => squeezed(text).includes(word));
    return [...set.problems.filter(isIt), ...set.problems.filter((problem) => !isIt(problem) && mentions(problem))];
  }

  const limit = () => Number(choices.get("answers.limit")) || PAGE;

  function draw() {
    const set = chosenSet();
    const sides = [first.selectedIndex, second.selectedIndex];
    const [a, b] = sides.map((side) => set.objectives[side].verdicts);
    const kind = restore(show, "answers.show", set.objectives.length === 1 ? "all" : "disagree");
    const typed = choices.get("answers.search") ?? "";
    if (search.value !== typed) search.value = typed;
    const word = squeezed(typed);
    show.disabled = Boolean(word);
    const fits = (index) => word || kind === "all" || (kind === "disagree" ? a[index] !== b[index] : a[index] + b[index] === kind);
    const total = [...a].filter((_, index) => fits(index)).length;
    const here = set.problems.filter((problem) => fits(problem.index));
    const found = word ? searched(set, sides, word) : here;
    count.textContent = (word ? `The search finds ${found.length || "none"} of all ${a.length} problems.` : `${total} of ${a.length} problems.`)
      + (here.length < total ? ` This page holds the texts of ${here.length} of ${word ? "those" : "them"}.` : "");
    problems.replaceChildren(...found.slice(0, limit()).map((problem) => problemCard(set, problem, sides)));
    more.hidden = found.length <= limit();
  }

  for (const control of [model, benchmark, first, second, show, search]) {
    control.addEventListener("input", () => {
      choices.delete("answers.limit");
      choose(`answers.${control.id}`, control.value);
    });
  }
  more.addEventListener("click", () => {
    const shown = limit();
    choose("answers.limit", shown + 2 * PAGE);
    problems.children[shown].focus();
  });
  views.push({ name: "answers", draw });
}

document.querySelectorAll(".filters[data-table]").forEach(addTableFilters);
const data = document.getElementById("data");
if (data) startBrowser(JSON.parse(data.textContent));
drawAll();
addEventListener("popstate", drawAll);
