// Arithmetic on a metric's values by step. They are typed arrays, in which NaN marks a step without a value.

const NO_STEPS = { steps: 0, tokens: null, switches: [], values: {} };
const stepsUpTo = (last) => new Float64Array(last).map((_, index) => index + 1);
const parsed = new WeakMap();

// Returns a run with its `steps`, its `metrics` by name, and `series(name)`, which parses one when it is first needed.
async function withMetrics(run) {
  const stored = await block(`metrics/${run.id}`) ?? NO_STEPS;
  if (!parsed.has(stored)) parsed.set(stored, new Map());
  const known = parsed.get(stored);
  function series(name) {
    if (!known.has(name)) known.set(name, new Float64Array(JSON.parse(stored.values[name]).map((value) => value ?? NaN)));
    return known.get(name);
  }
  const { steps, tokens, switches, error } = stored;
  return { ...run, steps, tokens, switches, error, metrics: Object.keys(stored.values), series };
}

// Returns a metric's running mean. It starts anew where SFT begins or ends, since the loss is then another one.
function smoothed(run, metric, window) {
  const means = new Float64Array(run.steps);
  [0, ...run.switches].forEach((start, index) => {
    means.set(runningMean(run.series(metric).subarray(start, run.switches[index]), window), start);
  });
  return means;
}

// Returns the trailing mean over up to `window` steps. A step without a value stays without one.
// A window is the end of one block of steps and the start of the next, so nothing is subtracted. A running sum would
// carry the rounding of one huge value to the end of the run.
function runningMean(values, window) {
  if (window === 1) return values;
  const means = new Float64Array(values.length);
  const toEnd = new Float64Array(window + 1); // the sums from each step of the block before to its end
  let count = 0;
  for (let start = 0; start < values.length; start += window) {
    const size = Math.min(window, values.length - start);
    for (let offset = 0, sum = 0; offset < size; offset++) {
      const index = start + offset;
      const isLogged = !Number.isNaN(values[index]);
      sum += isLogged ? values[index] : 0;
      count += isLogged - (index >= window && !Number.isNaN(values[index - window]));
      means[index] = isLogged ? (toEnd[offset + 1] + sum) / count : NaN;
    }
    for (let offset = size - 1; offset >= 0; offset--) toEnd[offset] = toEnd[offset + 1] + (values[start + offset] || 0);
  }
  return means;
}

// Joins the first `steps` values of several seeds. A step that one of them lacks has NaN.
function joined(seeds, steps, join) {
  const result = Float64Array.from(seeds[0].slice(0, steps));
  for (const values of seeds.slice(1)) {
    for (let index = 0; index < steps; index++) result[index] = join(result[index], values[index]);
  }
  return result;
}

function meanOf(seeds, steps) {
  const mean = new Float64Array(steps);
  for (const values of seeds) {
    for (let index = 0; index < steps; index++) mean[index] += values[index];
  }
  for (let index = 0; index < steps; index++) mean[index] /= seeds.length;
  return mean;
}

const rangeOf = (seeds, steps) => [joined(seeds, steps, Math.min), joined(seeds, steps, Math.max)];

function nearestIndex(sorted, value) {
  let [low, high] = [0, sorted.length - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < value) low = middle;
    else high = middle;
  }
  return value - sorted[low] <= sorted[high] - value ? low : high;
}

// Returns the points to draw between two x values, as [xs, ys] with null for a gap. Where there are more than the screen
// can show, each of so many `stretches` keeps its lowest and its highest, so that no spike is lost.
function thinned(x, y, [left, right], stretches) {
  const first = Math.max(nearestIndex(x, left) - 1, 0);
  const last = Math.min(nearestIndex(x, right) + 1, x.length - 1);
  const size = Math.ceil((last - first + 1) / stretches);
  const kept = [first];
  for (let start = first + 1; start < last; start += size) {
    let [lowest, highest] = [start, start];
    for (let index = start; index < Math.min(start + size, last); index++) {
      if (y[index] < y[lowest] || Number.isNaN(y[lowest])) lowest = index;
      if (y[index] > y[highest] || Number.isNaN(y[highest])) highest = index;
    }
    kept.push(Math.min(lowest, highest));
    if (lowest !== highest) kept.push(Math.max(lowest, highest));
  }
  if (last > first) kept.push(last);
  return [kept.map((index) => x[index]), kept.map((index) => (Number.isNaN(y[index]) ? null : y[index]))];
}
