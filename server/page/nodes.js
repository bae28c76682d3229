// The plan across the nodes, and where their time goes.

const CUTS = {
  batch: ["some of the samples", "blue"],
  output: ["some of the outputs", "green"],
  input: ["some of the inputs", "purple"],
  other: ["a part along another dimension", "red"],
  whole: ["the whole layer", "grey"],
};
const ACTIVITIES = [
  ["computing", "blue"],
  ["updating", "green"],
  ["sending", "purple"],
  ["loading", "orange"],
  ["waiting", "grey"],
];

// A column for each node and a row for each layer. A box shows which stretch of the layer its node holds.
function drawPlan(available, { nodes, layers }) {
  const left = Math.min(300, Math.max(170, available * 0.27));
  const unit = Math.max(12, Math.min(220, (available - left) / nodes.length));
  const gap = unit > 40 ? 10 : 2;
  const middle = (node) => left + (node + 0.5) * unit;
  const box = (node, y, from, to, attributes) =>
    svg("rect", {
      x: left + node * unit + gap / 2 + from * (unit - gap),
      y,
      width: Math.max(1.5, (to - from) * (unit - gap)),
      height: 16,
      rx: 3,
      ...attributes,
    });
  const caption = (y, name, detail) =>
    svg(
      "text",
      { x: 0, y: y + 12, class: "strong" },
      name,
      svg("tspan", { dx: 8, fill: colour("soft"), "font-size": 11 }, detail),
    );

  let y = unit >= 64 ? 24 : 68;
  const top = y - 4;
  const drawn = nodes.map(({ name }, node) => {
    const upright = { x: 0, y: 4, transform: `translate(${middle(node)} ${top - 4}) rotate(-90)` };
    return svg(
      "text",
      unit >= 64 ? { x: middle(node), y: 12, "text-anchor": "middle", class: "strong" } : upright,
      name,
    );
  });
  for (const layer of layers) {
    const { count, links, size } = layer.bridges;
    if (count > 0) {
      const curve = ([from, to]) =>
        `M${middle(from)} ${y - 4}C${middle(from)} ${y + 16} ${middle(to)} ${y + 10} ${middle(to)} ${y + 30}`;
      drawn.push(
        svg(
          "text",
          { x: 12, y: y + 16, style: `fill: ${colour("orange")}` },
          `${countOf(count, "bridge")}, ${bytes(size)} a step`,
        ),
        svg("path", {
          d: links.map(curve).join(""),
          stroke: colour("orange"),
          "stroke-width": links.length > 24 ? 0.5 : 1.4,
        }),
      );
      y += 30;
    }
    const detail = layer.count > 1 ? `and ${whole(layer.count - 1)} more` : `${layer.type} ${layer.shape}`;
    const [holding, shade] = CUTS[layer.cut];
    const title = layer.count > 1 ? `${layer.name} to ${layer.last}` : `${layer.name}: ${detail}`;
    const name = clip(layer.name, Math.floor(left / 11));
    drawn.push(caption(y, name, clip(detail, Math.max(1, Math.floor((left - 7 * name.length - 14) / 5.8)))));
    for (const [node, from, to] of layer.parts) {
      const describe = () =>
        `${title}\n${countOf(layer.parameters, "parameter")}\n${nodes[node].name} has ${holding}` +
        (to - from < 1 ? `: ${percent(to - from)}` : "");
      drawn.push(
        svg(
          "g",
          tip(describe),
          box(node, y, 0, 1, { fill: colour(shade), opacity: unit > 40 ? 0.2 : 0.55 }),
          box(node, y, from, to, { fill: colour(shade) }),
        ),
      );
    }
    y += 20;
  }
  y += 10;
  const owned = sum(nodes.map((node) => node.owns));
  drawn.push(caption(y, "Weights owned", bytes(owned)));
  const most = Math.max(...nodes.map((node) => node.owns));
  for (const [node, { name, owns }] of nodes.entries()) {
    if (owns === 0) continue;
    drawn.push(
      box(node, y, 0, owns / most, { fill: colour("ink"), opacity: 0.18, ...tip(() => `${name} owns ${bytes(owns)}`) }),
    );
    if (unit >= 64)
      drawn.push(svg("text", { x: middle(node), y: y + 12, "text-anchor": "middle", class: "strong" }, bytes(owns)));
  }
  const lanes = nodes.map((_, node) =>
    svg("line", { x1: middle(node), x2: middle(node), y1: top, y2: y - 2, stroke: colour("line") }),
  );
  return svg(
    "svg",
    { width: left + unit * nodes.length, height: y + 20, role: "img", "aria-label": "The plan" },
    lanes,
    drawn,
  );
}

function planCard(run) {
  const used = Object.keys(CUTS)
    .filter((cut) => run.layers.some((layer) => layer.cut === cut))
    .map((cut) => CUTS[cut]);
  return card(
    "plan",
    "Who holds what",
    legend(
      used,
      run.layers_left_out > 0 &&
        `The last ${countOf(run.layers_left_out, "layer")} are left out; weft plan prints all.`,
    ),
    sized((width) => drawPlan(width, run), { class: "scroll" }),
  );
}

function timeCard({ nodes, first_step }) {
  const row = ({ name, host, seconds }) => {
    const total = sum(Object.values(seconds));
    const line = ([activity]) => `${activity} ${percent(seconds[activity] / total)}, ${duration(seconds[activity])}`;
    const part = ([activity, shade]) =>
      html("span", { style: `flex: ${seconds[activity] / total}; background: ${colour(shade)}` });
    const busy = 1 - (seconds.waiting + seconds.loading) / total;
    return (
      total > 0 && [
        html("span", {}, name, html("span", { style: `color: ${colour("soft")}` }, ` ${host}`)),
        html(
          "div",
          { class: "bar", ...tip(() => [name, ...ACTIVITIES.map(line)].join("\n")) },
          ACTIVITIES.filter(([activity]) => seconds[activity] > 0).map(part),
        ),
        html("span", {}, `${percent(busy, 0)} busy`),
      ]
    );
  };
  const rows = nodes.map(row).filter(Boolean);
  const words = { loading: "waiting for data", waiting: "waiting for other nodes" };
  return (
    rows.length > 0 &&
    card(
      "time",
      "Where the time goes",
      legend(
        ACTIVITIES.map(([activity, shade]) => [words[activity] ?? activity, shade]),
        first_step > 0 && `Since step ${whole(first_step)}.`,
      ),
      html("div", { class: "shares" }, rows),
    )
  );
}
