// The page: a run's report and, when a coordinator serves it, the cluster above that.

const SECONDS_BETWEEN_UPDATES = 2;
let data = JSON.parse(document.getElementById("data").textContent);
let unreachable = false;

const figure = (metric, value) => (isShare(metric) ? percent(value, 2) : precise(value));

function summary(run, job) {
  const tile = (title, value, note) =>
    html("div", { class: "tile" }, html("p", {}, title), html("b", {}, value), html("p", {}, note));
  const test = run.tests.at(-1);
  const metric = ["perplexity", "accuracy", "mean_absolute_error", "loss"].find((name) => test && name in test);
  const roles = ["worker", "server"].map((role) => [
    run.nodes.filter(({ name }) => name.startsWith(role)).length,
    role,
  ]);
  const facts = [
    countOf(run.parameters, "parameter"),
    countOf(run.train_samples, "training sample"),
    `batches of ${whole(run.batch_size)}`,
    roles
      .filter(([count]) => count > 0)
      .map((role) => countOf(...role))
      .join(" and "),
    `as of ${new Date(1000 * run.updated).toLocaleString()}`,
  ];
  return [
    html(
      "header",
      {},
      html("h1", {}, run.name),
      state(job && job.state !== "done" ? job.state : run.state),
      html("p", {}, facts.join(" · ")),
    ),
    html(
      "div",
      { class: "tiles" },
      tile(
        "Step",
        whole(run.step),
        `of ${whole(run.steps)}, epoch ${precise((run.step * run.samples_per_step) / run.train_samples)}`,
      ),
      run.step > 0 && tile("Training loss", precise(run.loss), "over the latest steps"),
      test && tile(`Test ${spoken(metric)}`, figure(metric, test[metric]), `on ${countOf(run.test_samples, "sample")}`),
      run.best &&
        tile(
          `Best ${spoken(run.best.metric)}`,
          figure(run.best.metric, run.best.value),
          `at step ${whole(run.best.step)}`,
        ),
      run.step_seconds > 0 &&
        tile(
          "Samples a second",
          brief(run.samples_per_step / run.step_seconds),
          `${duration(run.step_seconds)} a step`,
        ),
    ),
  ];
}

function clusterCards({ jobs, nodes }, chosen) {
  const remark = (job) =>
    job.error ??
    (job.waiting_for
      ? `waiting for ${job.waiting_for}`
      : job.test?.accuracy === undefined
        ? ""
        : `accuracy ${percent(job.test.accuracy, 2)}`);
  const jobRow = (job) => [
    String(job.id),
    html("a", { href: `?job=${job.id}` }, job.name || "unnamed"),
    state(job.state),
    job.steps > 0 ? `${whole(job.step)} / ${whole(job.steps)}` : "",
    remark(job),
  ];
  const nodeRow = (node) => [
    `${node.role} ${node.rank ?? ""}`,
    node.host,
    node.address,
    String(node.cores),
    bytes(node.memory),
    node.busy ? "busy" : "idle",
  ];
  const list = (headings, rows, empty, marked) =>
    rows.length > 0 ? html("div", { class: "scroll short" }, table(headings, rows, marked)) : html("p", {}, empty);
  const newestFirst = [...jobs].reverse();
  return [
    html("header", {}, html("h1", {}, html("a", { href: "./" }, "Weft")), unreachable && state("unreachable")),
    html(
      "div",
      { class: "pair" },
      card(
        "jobs",
        "Jobs",
        list(
          ["Id", "Name", "State", "Step", ""],
          newestFirst.map(jobRow),
          "No jobs have been submitted.",
          newestFirst.indexOf(chosen),
        ),
      ),
      card(
        "members",
        "Nodes",
        list(["Node", "Host", "Address", "Cores", "Memory", "State"], nodes.map(nodeRow), "No nodes have joined."),
      ),
    ),
  ];
}

function render() {
  const { cluster, run } = data;
  const main = document.querySelector("main");
  const scrollers = () => [document.scrollingElement, ...main.querySelectorAll(".scroll")];
  const places = scrollers().map((node) => [node.scrollLeft, node.scrollTop]);
  const job = cluster?.jobs.find(({ id }) => id === data.job);
  main.replaceChildren();
  fill(main, {}, [
    cluster && clusterCards(cluster, job),
    job?.error && html("p", { class: "error" }, `Job ${job.id}: ${job.error}`),
    job && !run && html("p", {}, `Job ${job.id} has no report${job.state === "queued" ? " yet" : ""}.`),
    run && [summary(run, job), curveCards(run), confusionCard(run), planCard(run), timeCard(run)],
  ]);
  for (const place of main.querySelectorAll("[data-sized]")) place.append(place.draw(place.clientWidth));
  scrollers().forEach((node, i) => node.scrollTo(...(places[i] ?? [0, 0])));
  document.title = run ? `${run.name} · Weft` : "Weft";
}

// Redraws only on news, and not under a reader who is selecting text.
async function follow(shown) {
  let news = shown;
  if (!document.hidden && getSelection().isCollapsed) {
    try {
      news = await (await fetch("data.json" + location.search, { signal: AbortSignal.timeout(10000) })).text();
      data = JSON.parse(news);
    } catch {
      news = null;
    }
  }
  unreachable = news === null;
  if (news !== shown) render();
  setTimeout(follow, 1000 * SECONDS_BETWEEN_UPDATES, news);
}

render();
addEventListener("resize", render);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
if (data.cluster) setTimeout(follow, 1000 * SECONDS_BETWEEN_UPDATES, "");
