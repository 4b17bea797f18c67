// Line charts, drawn by uPlot. A chart is given as { title, xLabel, makeLines, marks, zoom, isLog, xTicks, onZoom, onPick }.
// A line is { label, row, colour, dashes, x, y, loggedAt, band, isThin }, where `row` is its entry in the legend, and
// `loggedAt(index)` its value before smoothing. A mark is { kind, x, text, colour }.

const PIXELS_PER_STRETCH = 3; // within which a long line keeps only its lowest and highest point
const MOST_READ_OUT = 10; // lines, the nearest to the pointer
const MOST_DASHED_POINTS = 500; // in a longer line, dashes are lost in the noise, and slow to draw
const colourOf = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const dashesOf = (line) => (line.x.length <= MOST_DASHED_POINTS ? line.dashes ?? [] : []);

function swatch(line) {
  const [svg, stroke] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  const dashes = dashesOf(line).map((length) => 2 * length).join(" ") || "none";
  Object.entries({ d: "M0 4H26", stroke: line.colour, "stroke-width": 3, "stroke-dasharray": dashes })
    .forEach(([name, value]) => stroke.setAttribute(name, value));
  svg.setAttribute("class", "swatch");
  svg.append(stroke);
  return svg;
}

function axisText(value) {
  const [size, suffix] = [[1e9, "B"], [1e6, "M"], [1e3, "k"]].find(([own]) => Math.abs(value) >= Math.max(own, 1e4) && Math.abs(value) < 1e12) ?? [1, ""];
  return numberText(value / size) + suffix;
}

function powersOfTen([low, high]) {
  const [first, last] = [low, high].map((value) => Math.round(Math.log10(value)));
  const stride = Math.ceil((last - first) / 5) || 1;
  return Array.from({ length: Math.floor((last - first) / stride) + 1 }, (_, index) => Number(`1e${first + index * stride}`));
}

// Returns the ranges of both axes. That of y covers what lies within that of x.
function rangesOf({ lines, zoom, xTicks, isLog }) {
  const ends = lines.flatMap((line) => [line.x[0], line.x.at(-1)]);
  const [left, right] = zoom ?? [Math.min(...ends), Math.max(...ends)];
  let [low, high] = [Infinity, -Infinity];
  for (const line of lines) {
    for (const values of [line.y, ...(line.band ?? [])]) {
      for (let index = 0; index < values.length; index++) {
        const value = values[index];
        if (line.x[index] < left || line.x[index] > right || (isLog && value <= 0)) continue;
        if (value < low) low = value;
        if (value > high) high = value;
      }
    }
  }
  const x = left < right ? [left, right] : xTicks ? [1, 2] : lines.length ? [left - 1, left + 1] : [0, 1];
  if (low > high) return { x, y: [1, 10] };
  return { x, y: isLog ? uPlot.rangeLog(low, high, 10, true) : uPlot.rangeNum(low, high, 0.05, true) };
}

const undrawn = new Set();

// Draws one chart after each frame, so that the page answers the reader in between.
function drawLater(chart) {
  const afterAFrame = () => requestAnimationFrame(() => setTimeout(() => {
    const [next] = undrawn;
    undrawn.delete(next);
    if (undrawn.size) afterAFrame();
    next.draw();
  }));
  if (!undrawn.size) afterAFrame();
  undrawn.add(chart);
}

class Chart {
  constructor() {
    this.area = element("div", "chart");
    this.area.tabIndex = 0;
    this.area.setAttribute("role", "group");
    this.readout = element("div", "readout");
    this.readout.hidden = true;
    this.readout.setAttribute("aria-live", "polite");
    this.figure = element("figure", "panel", element("figcaption"), this.area, this.readout);
    this.figure.chart = this;
    this.area.addEventListener("keydown", (event) => this.onKey(event));
    this.area.addEventListener("blur", () => this.plot?.setCursor({ left: -10, top: -10 }));
    new ResizeObserver(() => {
      this.measure();
      this.plot?.setSize(this.size);
    }).observe(this.area);
  }

  measure() {
    this.size = { width: this.area.clientWidth || 300, height: this.area.clientHeight || 200 };
  }

  // A chart that is off the screen is drawn a moment later, so that it does not hold up those that are on it.
  show(wanted, isOnScreen) {
    this.wanted = wanted;
    fill(this.figure.firstChild, breakable(wanted.title));
    this.area.setAttribute("aria-label", `${wanted.title} against ${wanted.xLabel}`);
    if (isOnScreen) this.draw();
    else drawLater(this);
  }

  isOnScreen() {
    this.measure();
    const { top, bottom } = this.area.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  }

  // The plot is made anew only if its lines are others, so that new steps leave the pointer's place as it is.
  draw() {
    if (!this.wanted || !this.figure.isConnected) return;
    [this.shown, this.wanted] = [{ ...this.wanted, lines: this.wanted.makeLines() }, null];
    const { lines, xLabel, xTicks, isLog } = this.shown;
    this.ranges = rangesOf(this.shown);
    const drawable = (values) => (isLog ? values.map((value) => (value > 0 ? value : NaN)) : values);
    const points = (x, y) => thinned(x, drawable(y), this.ranges.x, Math.ceil(this.size.width / PIXELS_PER_STRETCH));
    const data = [null, ...lines.map((line) => points(line.x, line.y))];
    this.bands = lines.map((line) => line.band?.map((edge) => points(line.x, edge)));
    const looks = JSON.stringify([xLabel, xTicks, isLog, lines.map((line) => [line.label, line.colour, dashesOf(line), line.isThin])]);
    if (looks === this.looks) {
      this.plot?.setData(data);
      return;
    }
    this.looks = looks;
    this.plot?.destroy();
    this.readout.hidden = true;
    this.area.replaceChildren(lines.length ? "" : element("p", "note", "No line that is shown has this."));
    this.plot = lines.length ? new uPlot(this.options(), data, this.area) : null;
    this.plot?.over.addEventListener("dblclick", () => this.shown.onZoom?.(null));
    this.plot?.over.addEventListener("click", () => this.pick());
  }

  options() {
    const { lines, xLabel, xTicks, isLog, onZoom } = this.shown;
    const axis = {
      stroke: () => colourOf("soft"),
      grid: { stroke: () => colourOf("rule"), width: 1 },
      ticks: { show: false },
      font: "11px system-ui, sans-serif",
      labelFont: "11px system-ui, sans-serif",
      values: (_, ticks) => ticks.map(axisText),
    };
    const whole = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11].flatMap((power) => [1, 2, 5].map((own) => own * 10 ** power));
    const xAxis = xTicks ? { splits: () => xTicks, filter: (_, ticks) => ticks } : this.shown.isFractional ? {} : { incrs: whole };
    const yAxis = isLog ? { splits: () => powersOfTen(this.ranges.y), filter: (_, ticks) => ticks } : {};
    return {
      ...this.size,
      mode: 2, // each line has x values of its own
      padding: [10, 16, 0, 0],
      legend: { show: false },
      scales: {
        x: { time: false, range: () => this.ranges.x, ...(xTicks ? { distr: 3, log: 2 } : {}) },
        y: { range: () => this.ranges.y, ...(isLog ? { distr: 3, log: 10 } : {}) },
      },
      axes: [{ ...axis, ...xAxis, label: xLabel, size: 22, labelSize: 16 }, { ...axis, ...yAxis, size: 52, space: 28 }],
      series: [{}, ...lines.map((line) => ({
        auto: false,
        stroke: line.colour,
        width: line.isThin || lines.length > 12 ? 1 : 2,
        dash: dashesOf(line).map((length) => 2 * length * devicePixelRatio),
        pxAlign: 0,
        points: { show: false },
        facets: [{ scale: "x", auto: false }, { scale: "y", auto: false }],
      }))],
      cursor: {
        y: false,
        points: { show: false },
        dataIdx: () => null,
        drag: { x: Boolean(onZoom), y: false, setScale: false, dist: 6 },
        bind: { dblclick: () => null },
      },
      hooks: {
        drawAxes: [(plot) => this.within(plot, () => this.drawBands(plot))],
        draw: [(plot) => { this.within(plot, () => this.drawDots(plot)); this.drawMarks(plot); }],
        setCursor: [(plot) => this.readOut(plot)],
        setSelect: [(plot) => this.zoom(plot)],
      },
    };
  }

  within({ ctx, bbox }, draw) {
    ctx.save();
    ctx.beginPath();
    ctx.rect(bbox.left - 4, bbox.top - 4, bbox.width + 8, bbox.height + 8);
    ctx.clip();
    draw();
    ctx.restore();
  }

  drawBands(plot) {
    const { ctx } = plot;
    const corners = ([x, y]) => x.map((own, index) => [own, y[index]]).filter(([, value]) => value !== null);
    this.shown.lines.forEach(({ colour }, series) => {
      if (!this.bands[series]) return;
      const [low, high] = this.bands[series].map(corners);
      ctx.beginPath();
      for (const [x, y] of [...low, ...high.reverse()]) ctx.lineTo(plot.valToPos(x, "x", true), plot.valToPos(y, "y", true));
      ctx.globalAlpha = 0.13 * plot.series[series + 1].alpha;
      ctx.fillStyle = colour;
      ctx.fill();
    });
  }

  // A line of few points shows them, and any line shows those that have no neighbour to join.
  drawDots(plot) {
    const { ctx } = plot;
    this.shown.lines.forEach(({ colour }, series) => {
      const [x, y] = plot.data[series + 1];
      ctx.globalAlpha = plot.series[series + 1].alpha;
      ctx.fillStyle = colour;
      y.forEach((value, index) => {
        if (value == null || (y.length > 12 && (y[index - 1] != null || y[index + 1] != null))) return;
        ctx.beginPath();
        ctx.arc(plot.valToPos(x[index], "x", true), plot.valToPos(value, "y", true), 2.5 * devicePixelRatio, 0, 2 * Math.PI);
        ctx.fill();
      });
    });
  }

  drawMarks(plot) {
    const { ctx, bbox } = plot;
    const unit = devicePixelRatio;
    ctx.save();
    for (const { kind, x, colour } of this.shown.marks ?? []) {
      if (x < this.ranges.x[0] || x > this.ranges.x[1]) continue;
      const left = plot.valToPos(x, "x", true);
      ctx.beginPath();
      if (kind === "collapse") {
        [[-5, -8], [5, -8], [0, 1]].forEach(([across, down]) => ctx.lineTo(left + across * unit, bbox.top + down * unit));
        ctx.fillStyle = colour;
        ctx.fill();
      } else {
        ctx.moveTo(left, bbox.top);
        ctx.lineTo(left, bbox.top + bbox.height);
        ctx.setLineDash(kind === "stage" ? [2 * unit, 3 * unit] : []);
        Object.assign(ctx, { strokeStyle: colour ?? colourOf("soft"), lineWidth: (kind === "stage" ? 1.5 : 1) * unit });
        ctx.stroke();
      }
    }
    ctx.restore();
  }

  // Returns the x of the point, of any line, that is nearest to the pointer.
  pointedAt({ cursor }) {
    const x = this.plot.posToVal(cursor.left, "x");
    const nearest = this.shown.lines.map((line) => line.x[nearestIndex(line.x, x)]);
    return nearest.reduce((best, own) => (Math.abs(own - x) < Math.abs(best - x) ? own : best));
  }

  readOut(plot) {
    this.readout.hidden = plot !== this.plot || plot.cursor.left < 0;
    if (this.readout.hidden) return;
    const { lines, marks = [], xLabel, hasOwnX } = this.shown;
    const x = this.pointedAt(plot);
    const y = plot.posToVal(plot.cursor.top, "y");
    // Against tokens, no two lines have a point at the same x, and each gives its nearest.
    const points = lines.map((line) => ({ line, index: nearestIndex(line.x, x) }))
      .filter(({ line, index }) => !Number.isNaN(line.y[index]) && (hasOwnX ? line.x[0] <= x && x <= line.x.at(-1) : line.x[index] === x))
      .map((point) => ({ ...point, value: point.line.y[point.index] }))
      .sort((a, b) => Math.abs(a.value - y) - Math.abs(b.value - y));
    const entries = points.slice(0, MOST_READ_OUT).sort((a, b) => b.value - a.value).map((point) => {
      const { line, index, value } = point;
      const notes = [
        line.loggedAt && `logged ${numberText(line.loggedAt(index))}`,
        line.band && `${numberText(line.band[0][index], 3)} to ${numberText(line.band[1][index], 3)}`,
        hasOwnX && `step ${index + 1}`,
      ].filter(Boolean);
      return element("div", point === points[0] && points.length > 1 ? "nearest" : "",
        swatch(line), breakable(line.label), element("b", "", numberText(value), notes.length > 0 && element("small", "", ` (${notes.join(", ")})`)));
    });
    const isNear = (mark) => mark.text && (mark.x === x || Math.abs(plot.valToPos(mark.x, "x") - plot.cursor.left) < 6);
    fill(this.readout,
      element("strong", "", `${xLabel} ${numberText(x)}`),
      ...entries,
      points.length > MOST_READ_OUT && element("div", "note", `and ${points.length - MOST_READ_OUT} more, further from the pointer`),
      ...distinct(marks.filter(isNear).map((mark) => mark.text)).slice(0, 4).map((text) => element("div", "mark", breakable(text))));
    // It lies outside the axes, so that it hides no line.
    const { top, bottom } = this.figure.getBoundingClientRect();
    this.readout.classList.toggle("above", innerHeight - bottom < Math.min(this.readout.offsetHeight, top));
  }

  zoom(plot) {
    const { left, width } = plot.select;
    plot.setSelect({ width: 0, height: 0 }, false);
    if (width > 0) this.shown.onZoom([left, left + width].map((position) => Number(plot.posToVal(position, "x").toPrecision(6))));
  }

  pick() {
    if (this.plot.cursor.left >= 0) this.shown.onPick?.(this.pointedAt(this.plot));
  }

  onKey(event) {
    if (event.key === "Enter" && this.plot) this.pick();
    const move = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity }[event.key];
    if (!move || !this.plot) return;
    event.preventDefault();
    const [left, right] = this.ranges.x;
    const xs = distinct(this.shown.lines.flatMap((line) => [...line.x])).filter((x) => left <= x && x <= right).sort((a, b) => a - b);
    const index = this.plot.cursor.left < 0 ? -1 : nearestIndex(xs, this.pointedAt(this.plot));
    const x = xs[Math.min(Math.max(index + move, 0), xs.length - 1)];
    this.plot.setCursor({ left: Math.max(this.plot.valToPos(x, "x"), 0), top: 1 });
  }

  // Fades all lines but those of one row of the legend, or with null none.
  emphasise(row) {
    const hasIt = this.shown?.lines.some((line) => line.row === row);
    if (!this.plot || (!hasIt && !this.isFaded)) return;
    this.isFaded = hasIt;
    this.shown.lines.forEach((line, index) => { this.plot.series[index + 1].alpha = hasIt && line.row !== row ? 0.15 : 1; });
    this.plot.redraw(false);
  }
}

const chartsIn = (container) => [...container.querySelectorAll(".panel")].map((figure) => figure.chart);

function showCharts(container, wanted) {
  while (container.children.length < wanted.length) container.append(new Chart().figure);
  for (const chart of chartsIn(container).slice(wanted.length)) {
    chart.plot?.destroy();
    chart.figure.remove();
  }
  const areOnScreen = chartsIn(container).map((chart) => chart.isOnScreen()); // all at once, since each asks for a layout
  chartsIn(container).forEach((chart, index) => chart.show(wanted[index], areOnScreen[index]));
}

// Draws a legend whose boxes show and hide rows, and returns the rows that are hidden. `lines` has one for each row.
function drawLegend(container, charts, choice, lines) {
  const rows = lines.map((line) => line.row);
  const hidden = chosenList(choice) ?? [];
  const show = (shown) => {
    const others = hidden.filter((row) => !rows.includes(row)); // of another model
    choose(choice, [...others, ...rows.filter((row) => !shown.includes(row))].join("\n") || null);
  };
  const entries = lines.map((line) => ({ name: line.row, swatch: swatch(line) }));
  const buttons = rows.length > 2 ? ["All", "None"].map((text) => element("button", "", text)) : [];
  toggles(container, entries, rows.filter((row) => !hidden.includes(row)), show, ...buttons);
  container.onclick = ({ target }) => {
    if (target.nodeName === "BUTTON") show(target.textContent === "All" ? rows : []);
  };
  const emphasise = (row) => chartsIn(charts).forEach((chart) => chart.emphasise(row));
  container.onmouseover = ({ target }) => emphasise(target.closest("label")?.control.value ?? null);
  container.onmouseleave = () => emphasise(null);
  return hidden;
}

function startCharts() {
  const repaint = () => chartsIn(document).forEach((chart) => chart.plot?.redraw(false, true));
  addEventListener("beforeprint", () => chartsIn(document).forEach((chart) => chart.draw()));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);
}
