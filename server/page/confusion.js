// The confusion matrix. A cell is [label, prediction, count], and is shaded by its share of the label's targets.

function drawMatrix(width, { names, totals, cells }) {
  const classes = names.length;
  const labelled = classes <= 40;
  const labels = names.map((name) => clip(name, 16));
  const margin = labelled ? 14 + 7 * Math.max(...labels.map((label) => label.length)) : 0;
  const side = Math.min(width - margin, 560, 64 * classes);
  const unit = side / classes;
  const canvas = html("canvas", { role: "img", "aria-label": "Confusion matrix", style: `width: ${side + margin}px` });
  canvas.width = canvas.height = Math.ceil((side + margin) * devicePixelRatio);
  const pen = canvas.getContext("2d");
  const style = getComputedStyle(document.body);
  const use = (shade, alpha = 1) =>
    Object.assign(pen, { fillStyle: style.getPropertyValue(`--${shade}`), globalAlpha: alpha });
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: `11px ${style.fontFamily}`, textBaseline: "middle", textAlign: "center" });
  use("page").fillRect(margin, 0, side, side);

  const size = Math.max(1.5, unit > 10 ? unit - 1 : unit);
  // The largest last, since cells overlap where there are more classes than pixels.
  for (const [label, prediction, count] of [...cells].reverse()) {
    const strength = 0.08 + 0.92 * Math.sqrt(count / totals[label]);
    const [x, y] = [margin + prediction * unit, label * unit];
    use(label === prediction ? "blue" : "orange", strength).fillRect(x, y, size, size);
    if (unit >= 28)
      use(strength > 0.7 ? "card" : "ink").fillText(
        count < 1e4 ? count : brief(count),
        x + unit / 2,
        y + unit / 2,
        unit - 3,
      );
  }
  use("soft").textAlign = "right";
  for (const [i, label] of labelled ? labels.entries() : []) {
    pen.fillText(label, margin - 6, (i + 0.5) * unit, margin - 6);
    pen.save();
    pen.translate(margin + (i + 0.5) * unit, side + 6);
    if (margin > 14 + unit) pen.rotate(-Math.PI / 2);
    else Object.assign(pen, { textAlign: "center", textBaseline: "top" });
    pen.fillText(label, 0, 0, margin - 6);
    pen.restore();
  }
  const counts = new Map(cells.map(([label, prediction, count]) => [label * classes + prediction, count]));
  return fill(
    canvas,
    tip(({ offsetX, offsetY }) => {
      const [label, prediction] = [Math.floor(offsetY / unit), Math.floor((offsetX - margin) / unit)];
      if (!(label in names && prediction in names)) return "";
      const count = counts.get(label * classes + prediction) ?? 0;
      return `${names[label]}, taken for ${names[prediction]}\n${whole(count)} of ${whole(totals[label])}`;
    }),
    [],
  );
}

function confusionCard({ confusion }) {
  if (!confusion) return null;
  const { names, totals, cells, step } = confusion;
  const mistakes = cells
    .filter(([label, prediction]) => label !== prediction)
    .sort((a, b) => b[2] - a[2])
    .slice(0, 12);
  const row = ([label, prediction, count]) => [
    names[label],
    names[prediction],
    whole(count),
    percent(count / totals[label]),
  ];
  const hidden = sum(totals) - sum(cells.map((cell) => cell[2]));
  return card(
    "confusion",
    "Confusion matrix",
    legend(
      [
        ["right", "blue"],
        ["wrong", "orange"],
      ],
      `Rows are labels and columns predictions, at step ${whole(step)}.`,
      hidden > 0 && ` The smallest cells, with ${countOf(hidden, "target")}, are left out.`,
    ),
    html(
      "div",
      { class: "matrix" },
      sized((width) => drawMatrix(width, confusion)),
      mistakes.length > 0 &&
        html(
          "div",
          { class: "scroll" },
          table(["Label", "Most often taken for", "Times", "Of the label"], mistakes.map(row)),
        ),
    ),
  );
}
