"use strict";

// Children that are strings become text, never markup. Nothing else puts a user's words on the page.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const colour = (name) => `var(--${name})`;
const whole = (number) => Math.round(number).toLocaleString("en");
const countOf = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const brief = (number) => number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;
const clip = (text, length) => ([...text].length > length ? [...text].slice(0, length - 1).join("") + "…" : text);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const spoken = (name) => name.replaceAll("_", " ").replace("auc", "AUC");

function precise(number) {
  const size = Math.abs(number);
  if (size !== 0 && (size < 1e-4 || size >= 1e9)) return number.toExponential(2).replace(/\.?0+e/, "e");
  return size >= 1000 ? whole(number) : String(Number(number.toPrecision(4)));
}

function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(count, 1)) / 3));
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function duration(seconds) {
  if (seconds < 1) return `${Number((1000 * seconds).toPrecision(3))} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

// Attributes that show what `describe` returns beside the pointer.
function tip(describe) {
  const box = document.getElementById("tip");
  return {
    onpointermove(event) {
      box.textContent = describe(event);
      box.hidden = !box.textContent;
      box.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - box.offsetWidth - 20))}px`;
      box.style.top = `${Math.min(event.clientY + 14, innerHeight - box.offsetHeight - 6)}px`;
    },
    onpointerleave: () => (box.hidden = true),
  };
}

const card = (id, title, ...children) => html("section", { id }, html("h2", {}, title), children);
const state = (name) => html("span", { class: `state ${name}` }, name);

function legend(entries, ...more) {
  const key = ([name, shade]) => html("span", {}, html("i", { style: `background: ${colour(shade)}` }), name);
  return html("div", { class: "legend" }, entries.map(key), more);
}

function table(headings, rows, chosen = -1) {
  const cell = (content) => html("td", typeof content === "string" ? { title: content } : {}, content);
  const row = (cells, index) => html("tr", index === chosen ? { class: "chosen" } : {}, cells.map(cell));
  return html(
    "table",
    {},
    html(
      "tr",
      {},
      headings.map((heading) => html("th", {}, heading)),
    ),
    rows.map(row),
  );
}

// A place for a drawing that needs its width, which is known once the page is laid out.
const sized = (draw, attributes = {}) => Object.assign(html("div", { ...attributes, "data-sized": "" }), { draw });
