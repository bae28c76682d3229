// Curves over the steps.

// By the chart's id, where the reader has chosen.
const logarithmic = new Map();

function roundTicks(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, i) => (first + i) * gap);
}

function logarithmicTicks(low, high) {
  if (high - low < 0.8) return roundTicks(10 ** low, 10 ** high, 5);
  const ticks = [];
  for (let power = Math.floor(low); power <= high; power += Math.ceil((high - low) / 7)) {
    ticks.push(...(high - low < 2.5 ? [1, 2, 5] : [1]).map((factor) => factor * 10 ** power));
  }
  return ticks.filter((tick) => Math.log10(tick) >= low && Math.log10(tick) <= high);
}

// A series is { name, shade, steps, values }, perhaps with the `lows` and `highs` that its values are the means of.
function drawCurves(width, { title, series, lastStep, marked, isLogarithmic, format = precise, height = 230 }) {
  const [left, right, top, bottom] = [54, width - 14, 8, height - 22];
  const scale = isLogarithmic ? Math.log10 : (value) => value;
  // A band may leave the chart, but only at its rare spikes.
  const typical = (values) => (values ? [[...values].sort((a, b) => a - b)[values.length >> 1]] : []);
  const shown = series.flatMap(({ values, lows, highs }) => [...values, ...typical(lows), ...typical(highs)]);
  const scaled = shown.map(scale).filter(Number.isFinite);
  let [low, high] = [Math.min(...scaled), Math.max(...scaled)];
  const margin = high - low > 1e-5 * Math.abs(high) ? (high - low) * 0.06 : Math.abs(high) * 0.1 || 1;
  [low, high] = [!isLogarithmic && low >= 0 ? Math.max(0, low - margin) : low - margin, high + margin];
  const x = (step) => left + ((right - left) * step) / lastStep;
  const y = (value) =>
    Math.min(bottom, Math.max(top, bottom - ((bottom - top) * (scale(value) - low)) / (high - low))) || bottom;
  const points = (steps, values) => steps.map((step, i) => `${x(step).toFixed(1)},${y(values[i]).toFixed(1)}`);

  const rules = (isLogarithmic ? logarithmicTicks(low, high) : roundTicks(low, high, 5)).map((tick) => [
    svg("line", { x1: left, x2: right, y1: y(tick), y2: y(tick), stroke: colour("line") }),
    svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, format(tick)),
  ]);
  const steps = roundTicks(0, lastStep, Math.min(lastStep, width / 80)).map((step) =>
    svg("text", { x: x(step), y: height - 5, "text-anchor": "middle" }, brief(step)),
  );
  const curves = series.map(({ shade, steps, values, lows, highs }) => [
    lows &&
      svg("polygon", {
        points: [...points(steps, highs), ...points(steps, lows).reverse()].join(" "),
        fill: colour(shade),
        opacity: 0.16,
      }),
    svg("path", { d: "M" + points(steps, values).join("L"), stroke: colour(shade), "stroke-width": 1.6 }),
    steps.length <= 40 &&
      steps.map((step, i) => svg("circle", { cx: x(step), cy: y(values[i]), r: 2.8, fill: colour(shade) })),
  ]);
  const best = marked && [
    svg("line", {
      x1: x(marked),
      x2: x(marked),
      y1: top,
      y2: bottom,
      stroke: colour("soft"),
      "stroke-dasharray": "3 3",
    }),
    svg(
      "text",
      { y: top + 9, ...(2 * marked > lastStep ? { x: x(marked) - 4, "text-anchor": "end" } : { x: x(marked) + 4 }) },
      "best",
    ),
  ];
  const describe = (event) => {
    const step =
      ((event.clientX - event.currentTarget.getBoundingClientRect().left - left) * lastStep) / (right - left);
    const line = ({ name, steps, values }) => {
      const i = steps.reduce((near, at, j) => (Math.abs(at - step) < Math.abs(steps[near] - step) ? j : near), 0);
      return `${name} ${format(values[i])} at step ${whole(steps[i])}`;
    };
    return series.map(line).join("\n");
  };
  return svg(
    "svg",
    { width, height, role: "img", "aria-label": `${title} by step`, ...tip(describe) },
    rules,
    steps,
    curves,
    best,
  );
}

function curveCard(id, settings) {
  const values = settings.series.flatMap((curve) => curve.values);
  if (values.length === 0) return null;
  const mayBeLogarithmic = settings.mayBeLogarithmic && Math.min(...values) > 0;
  const isLogarithmic = mayBeLogarithmic && (logarithmic.get(id) ?? Math.max(...values) > 30 * Math.min(...values));
  const toggle = () => {
    logarithmic.set(id, !isLogarithmic);
    render();
  };
  const box = html("input", { type: "checkbox", onchange: toggle, ...(isLogarithmic && { checked: "" }) });
  const series = settings.series.filter((curve) => curve.values.length > 0);
  return card(
    id,
    settings.title,
    legend(
      series.map(({ name, shade }) => [name, shade]),
      series.every((curve) => curve.values.length === 1) && settings.hint,
      mayBeLogarithmic && html("label", {}, box, "log scale"),
    ),
    sized((width) => drawCurves(width, { ...settings, series, isLogarithmic })),
  );
}

function curveCards(run) {
  const training = (name, shade) => ({ name: "training", shade, steps: run.train.step, values: run.train[name] });
  const tested = (metric, shade, name = spoken(metric)) => {
    const tests = run.tests.filter((test) => metric in test);
    return { name, shade, steps: tests.map((test) => test.step), values: tests.map((test) => test[metric]) };
  };
  const shared = {
    lastStep: Math.max(run.step, 1),
    marked: run.best?.step,
    hint: !run.best && "For a curve, give the job evaluate { every_epochs: 1 }.",
  };
  const metrics = Object.keys(run.tests.at(-1) ?? {}).filter((name) => !["step", "loss"].includes(name));
  const shades = ["orange", "green", "purple", "blue", "grey"];
  const accuracies = metrics.filter(isShare).map((metric, i) => tested(metric, shades[i % shades.length]));
  const others = metrics.filter((metric) => !isShare(metric));
  const loss = { ...training("loss", "blue"), lows: run.train.lowest_loss, highs: run.train.highest_loss };
  const small = { lastStep: shared.lastStep, height: 150 };
  return [
    html(
      "div",
      { class: "pair" },
      curveCard("loss", {
        ...shared,
        title: "Loss",
        series: [loss, tested("loss", "orange", "test")],
        mayBeLogarithmic: true,
      }),
      curveCard("accuracy", {
        ...shared,
        title: "Test accuracy",
        series: accuracies,
        format: (share) => `${precise(100 * share)}%`,
      }),
      others.map((metric) =>
        curveCard(metric, {
          ...shared,
          title: `Test ${spoken(metric)}`,
          series: [tested(metric, "orange")],
          mayBeLogarithmic: true,
        }),
      ),
    ),
    html(
      "div",
      { class: "pair" },
      curveCard("rate", { ...small, title: "Learning rate", series: [training("learning_rate", "purple")] }),
      curveCard("pace", {
        ...small,
        title: "Milliseconds a step",
        series: [training("step_ms", "green")],
        mayBeLogarithmic: true,
      }),
    ),
  ];
}

const isShare = (metric) => metric.endsWith("accuracy") || metric === "auc";
