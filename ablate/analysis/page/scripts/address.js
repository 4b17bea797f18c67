// The address holds every choice, so that a view can be linked, and so that Back undoes one.
// Each view draws itself and its controls from the address alone. A choice's name starts with its view's.

const views = new Map();
let choices = new URLSearchParams(location.search);
let unfinishedChoice = null; // one that is still being typed or dragged, and is a single step for Back
let drawing = Promise.resolve();
const waiting = new Set();

// `anchor` is the id of the element at which a link to the view opens.
function addView(name, anchor, draw) {
  views.set(name, { anchor, draw });
}

// Views draw one at a time, since they may wait for their data. The page is marked busy until all are done.
function redraw(...names) {
  for (const name of names.filter((own) => !waiting.has(own))) {
    waiting.add(name);
    document.body.setAttribute("aria-busy", "true");
    drawing = drawing.then(async () => {
      waiting.delete(name);
      await Promise.resolve().then(views.get(name).draw).catch(showFailure);
      if (!waiting.size) document.body.removeAttribute("aria-busy");
    });
  }
  return drawing;
}

// A value of null takes the choice back.
function choose(name, value, isUnfinished = false) {
  const viewName = name.slice(0, name.indexOf("."));
  if (value === null) choices.delete(name);
  else choices.set(name, value);
  try {
    const address = `?${choices}#${views.get(viewName).anchor}`;
    history[unfinishedChoice === name ? "replaceState" : "pushState"](null, "", address);
  } catch {
    // A preview in a sandbox may not change its address. The choice holds all the same.
  }
  unfinishedChoice = isUnfinished ? name : null;
  return redraw(viewName);
}

function drawFromAddress() {
  choices = new URLSearchParams(location.search);
  unfinishedChoice = null;
  return redraw(...views.keys());
}

const chosenList = (name) => (choices.has(name) ? choices.get(name).split("\n").filter(Boolean) : null);
const controlOf = (name) => document.querySelector(`[data-choice="${CSS.escape(name)}"]`);

// Shows the address's choice in its list where that is on offer, and returns what is shown.
function restore(name, otherwise) {
  const select = controlOf(name);
  const offered = [...select.options].some((option) => option.value === choices.get(name));
  select.value = offered ? choices.get(name) : otherwise;
  if (!select.parentElement.classList.contains("list")) {
    const shown = element("span");
    shown.setAttribute("aria-hidden", "true");
    const list = element("span", "list", shown);
    select.replaceWith(list);
    list.append(select);
  }
  fill(select.previousElementSibling, breakable(select.selectedOptions[0]?.text || "–"));
  return select.value;
}

// Puts these values on offer, and returns the chosen one. A list that is open stays open unless they change.
function offer(name, values, otherwise = values[0], textOf = (value) => value) {
  fill(controlOf(name), ...values.map((value) => new Option(textOf(value), value)));
  return restore(name, otherwise);
}

// Fills a container with a checkbox for each entry. `onChange` gets the names that are then ticked.
function toggles(container, entries, ticked, onChange, ...buttons) {
  fill(container, ...buttons, ...entries.map(({ name, swatch }) => {
    const box = element("input");
    box.type = "checkbox";
    box.value = name;
    return element("label", "", box, swatch, breakable(name));
  }));
  const boxes = [...container.querySelectorAll("input")];
  for (const box of boxes) box.checked = ticked.includes(box.value);
  container.onchange = () => onChange(boxes.filter((box) => box.checked).map((box) => box.value));
}

function listenForChoices() {
  document.addEventListener("input", ({ target }) => {
    const name = target.dataset.choice;
    if (!name) return;
    if (name.startsWith("answers.")) choices.delete("answers.limit");
    choose(name, target.value, target.nodeName === "INPUT");
  });
  document.addEventListener("change", () => { unfinishedChoice = null; });
  addEventListener("popstate", drawFromAddress);
}
