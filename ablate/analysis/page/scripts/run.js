// The view of one run: its metrics, and its completions at an early and a late step.

const SIDES = ["early", "late"];
let followed = null; // the late step of a run that goes on. It stands still while the reader can see it

const runAddress = (row, run) => `?${new URLSearchParams({ "run.model": row.model, "run.row": row.label, "run.seed": run.seed })}#run`;

// Follows a link to a run, and keeps the choices of the other views.
async function openRun(link) {
  SIDES.forEach((side) => choices.delete(`run.${side}`));
  new URL(link.href).searchParams.forEach((value, name) => choices.set(name, value));
  await choose("run.seed", choices.get("run.seed"));
  byId("run").scrollIntoView();
}

function chosenStep(side, run) {
  const typed = Math.round(Number(choices.get(`run.${side}`)));
  if (side === "late") {
    const { top, bottom } = byId("run-late").getBoundingClientRect();
    if (followed?.id !== run.id || !followed.step || bottom < 0 || top > innerHeight) followed = { id: run.id, step: run.steps };
  }
  return Math.min(typed > 0 ? typed : side === "early" ? 1 : followed.step, run.steps);
}

function metricsAt(run, step) {
  return new Map(run.metrics.map((name) => [name, run.series(name)[step - 1]]).filter(([, value]) => Number.isFinite(value)));
}

// Returns { step, completions, note }. A saved page may hold only some steps, and gives the nearest.
async function completionsAt(run, side, step) {
  const name = `completions/${run.id}`;
  // A step that is taken again after a resume has other metrics, if only in its seconds.
  const version = JSON.stringify([run.id, step, [...metricsAt(run, step)]]);
  const stored = await (isLive ? cached(side, version, () => askForBlock({ name, step })) : block(name));
  const held = Object.keys(stored?.steps ?? {}).map(Number);
  const nearest = held.length ? held[nearestIndex(held, step)] : step;
  const note = held.length < stored?.logged
    ? `This page holds the completions of ${held.length} of ${stored.logged.toLocaleString("en")} steps. \`python -m ablate watch\` shows those of every step.`
    : "";
  return { step: nearest, completions: stored?.steps[nearest] ?? [], note: stored?.error ?? note };
}

function completionElements(completion, before, hasRollouts) {
  const { id, question, gold, reward, advantage, tokens, truncated, selected, extras } = completion;
  const isOfAnotherProblem = before?.id !== id || before.question !== question;
  const facts = [tokens != null && `${tokens} tokens`, ...episodeFacts(completion), ...Object.entries(extras).map(([name, value]) => `${name}: ${value}`)];
  const scores = `reward ${reward == null ? "not scored" : numberText(reward, 3)} · advantage ${advantage > 0 ? "+" : ""}${numberText(advantage, 3)}`;
  return [
    isOfAnotherProblem && element("p", "note", `Problem ${id}${gold ? ` · gold answer: ${gold}` : ""}`),
    isOfAnotherProblem && !completion.messages && element("p", "question", question),
    element("div", "completion",
      element("p", "facts",
        element("b", "", hasRollouts ? scores : "a solution to imitate"),
        element("span", "note", ...facts.filter(Boolean).map((fact) => ` · ${fact}`)), " ",
        truncated && element("span", "badge wrong", "cut off"), " ",
        selected === false && element("span", "badge", "not trained on")),
      ...replyElements(completion)),
  ];
}

async function drawSide(side, run, step) {
  const card = byId(`run-${side}`);
  for (const control of card.querySelectorAll("input")) {
    control.max = run.steps;
    const isBeingTyped = control.type === "number" && control === document.activeElement && unfinishedChoice;
    if (!isBeingTyped) control.value = step;
  }
  const entries = [...metricsAt(run, step)].flatMap(([name, value]) => [element("dt", "", breakable(name)), element("dd", "", numberText(value))]);
  fill(card.querySelector("dl"), ...entries);
  const found = await completionsAt(run, side, step);
  const hasRollouts = ["reward", "length"].some((metric) => metricsAt(run, found.step).has(metric));
  fill(card.querySelector(".completions"),
    found.step !== step && element("p", "warning", `These are of step ${found.step}, the nearest that this page holds.`),
    !found.completions.length && element("p", "note", "No completion of this step is logged. train.logged_samples sets how many are."),
    ...found.completions.flatMap((completion, index) => completionElements(completion, found.completions[index - 1], hasRollouts)));
  return found.note;
}

function runFacts(row, run) {
  return [
    element("h3", "", breakable(`${row.label}, seed ${run.seed}`), " ", element("span", `badge ${run.state}`, run.state)),
    element("p", "note", breakable(`${run.id}: ${run.steps.toLocaleString("en")} step${run.steps === 1 ? "" : "s"}.`)),
    run.error && element("p", "warning", run.error),
    ...run.marks.map(({ kind, text }) => element("p", kind === "collapse" ? "warning" : "note",
      breakable(kind === "collapse" ? `This run ${text}.` : `A stage or a fork begins ${text}.`))),
  ];
}

async function drawRun() {
  const { rows } = await block("contents");
  if (!rows.length) return;
  // At first the view shows a run that has collapsed, or else one with rollouts, if the page knows of one.
  const hasCollapsed = (run) => run.marks.some((mark) => mark.kind === "collapse");
  const mostTelling = (among) => (!isLive && among.find((row) => row.runs.some(hasCollapsed))) || among.find((row) => row.samples) || among[0];
  const model = offer("run.model", distinct(rows.map((row) => row.model)), mostTelling(rows).model);
  const ofModel = rows.filter((row) => row.model === model);
  const label = offer("run.row", ofModel.map((row) => row.label), mostTelling(ofModel).label);
  const row = ofModel.find((own) => own.label === label);
  const seed = offer("run.seed", row.runs.map((run) => String(run.seed)), String(((!isLive && row.runs.find(hasCollapsed)) || row.runs[0]).seed));
  const run = await withMetrics(row.runs.find((own) => String(own.seed) === seed));
  fill(byId("run-facts"), ...runFacts(row, run));

  const steps = SIDES.map((side) => chosenStep(side, run));
  const group = { row: { ...row, dashes: [] }, runs: [run], steps: run.steps, label: `seed ${run.seed}`, x: stepsUpTo(run.steps), window: 1 };
  const common = {
    xLabel: "Step",
    isLog: restore("run.scale", "linear") === "log",
    marks: [...marksOf(group), ...steps.map((x) => ({ kind: "step", x }))],
    onPick: (step) => choose(Math.abs(step - steps[0]) < Math.abs(step - steps[1]) ? "run.early" : "run.late", step),
  };
  showCharts(byId("run-charts"), chooseMetrics("run", [run]).map((metric) => ({ ...common, title: metric, makeLines: () => [lineOf(group, metric, false)] })));
  SIDES.forEach((side) => { byId(`run-${side}`).hidden = !run.steps; });
  const notes = run.steps ? [await drawSide("early", run, steps[0]), await drawSide("late", run, steps[1])] : [];
  byId("run-note").textContent = `A step logs a few of its completions, which are chosen without regard to their reward. ${distinct(notes).join(" ")}`;
}

function startRun() {
  addView("run", "run", drawRun);
}
