// The browser of two rows' test answers.

const PROBLEMS_AT_FIRST = 10;
const shownProblems = () => Number(choices.get("answers.limit")) || PROBLEMS_AT_FIRST;

function answerCard(set, problem, side, pattern) {
  const objective = set.objectives[side];
  const answer = problem.answers[side];
  const verdict = objective.verdicts[problem.index] === "1" ? "right" : "wrong";
  const facts = [
    answer.found ? `extracted: ${answer.found}` : !answer.messages && "no answer extracted",
    answer.return != null && `return ${numberText(answer.return)}`,
    answer.tokens && `${answer.tokens} tokens${answer.cut ? ", truncated" : ""}`,
    ...episodeFacts(answer),
    `seed ${objective.seed}`,
  ];
  return element("div", "answer",
    element("h4", "", breakable(objective.label), " ", element("span", `badge ${verdict}`, verdict)),
    element("p", "note", facts.filter(Boolean).join(" · ")),
    ...replyElements(answer, pattern));
}

function problemCard(set, problem, sides, pattern) {
  const card = element("article", "card problem",
    element("p", "note", "Problem ", ...highlighted(problem.id, pattern), problem.gold && " · gold answer: ", ...highlighted(problem.gold, pattern)),
    element("p", "question", ...highlighted(problem.question, pattern)),
    element("div", "halves", ...distinct(sides).map((side) => answerCard(set, problem, side, pattern))));
  card.tabIndex = -1;
  return card;
}

// Returns the problems that mention what is typed. The one with that id comes first.
function searched(set, sides, typed) {
  const squeezed = (text) => text.toLowerCase().replace(/\s+/g, "");
  const word = squeezed(typed);
  const pattern = searchPattern(typed);
  const isIt = (problem) => [word, word.replace(/^problem/, "")].includes(squeezed(problem.id));
  const mentions = (problem) => [problem.id, problem.question, problem.gold, ...sides.flatMap((side) => textsOf(problem.answers[side]))]
    .some((text) => text.search(pattern) >= 0);
  return [...set.problems.filter(isIt), ...set.problems.filter((problem) => !isIt(problem) && mentions(problem))];
}

async function drawAnswers() {
  const sets = await block("answers");
  if (!sets) return;
  const model = offer("answers.model", distinct(sets.map((set) => set.model)));
  const ofModel = sets.filter((set) => set.model === model);
  const benchmark = offer("answers.benchmark", ofModel.map((set) => set.benchmark));
  const set = ofModel.find((own) => own.benchmark === benchmark);
  const labels = set.objectives.map((objective) => objective.label);
  const sides = [offer("answers.first", labels), offer("answers.second", labels, labels[1] ?? labels[0])].map((label) => labels.indexOf(label));

  const typed = choices.get("answers.search") ?? "";
  if (byId("search").value !== typed) byId("search").value = typed;
  const pattern = searchPattern(typed);
  // Until Show is chosen, a search looks through all problems.
  const kind = restore("answers.show", pattern || labels.length === 1 ? "all" : "disagree");
  const [a, b] = sides.map((side) => set.objectives[side].verdicts);
  const fits = (index) => kind === "all" || (kind === "disagree" ? a[index] !== b[index] : a[index] + b[index] === kind);
  const total = [...a].filter((_, index) => fits(index)).length;
  const held = set.problems.filter((problem) => fits(problem.index)).length;
  const found = (pattern ? searched(set, sides, typed) : set.problems).filter((problem) => fits(problem.index));

  const among = kind === "all" ? `all ${total} problems` : `the ${total} problems that Show leaves`;
  byId("count").textContent = (pattern ? `The search finds ${found.length || "none"} of ${among}.` : `${total} of ${a.length} problems.`)
    + (held < total ? ` This page holds the texts of ${held} of ${pattern ? "those" : "them"}.` : "");
  fill(byId("problems"), ...found.slice(0, shownProblems()).map((problem) => problemCard(set, problem, sides, pattern)));
  for (const button of document.querySelectorAll(".more")) button.hidden = found.length <= shownProblems();
}

function startAnswers() {
  addView("answers", "answers", drawAnswers);
  for (const button of document.querySelectorAll(".more")) {
    button.addEventListener("click", async () => {
      const shown = shownProblems();
      await choose("answers.limit", shown + 2 * PROBLEMS_AT_FIRST);
      byId("problems").children[shown].focus();
    });
  }
}
