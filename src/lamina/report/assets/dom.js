// Building the page. Users' text only ever becomes text nodes, never markup.

const $ = (id) => document.getElementById(id);
const report = JSON.parse($("report").textContent);
const labels = new Map(report.labels.map((label) => [label.value, label]));
const casesByName = new Map(report.cases.map((item) => [item.name, item]));

function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else node.setAttribute(key, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const css = (colour) => `rgb(${colour.join(" ")})`;
const brief = (value) =>
  String(Number(Math.abs(value) >= 100 ? value.toFixed(0) : value.toPrecision(3)));
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** The largest of 1, 2 or 5 times a power of ten that is at most `limit`. */
function roundStep(limit) {
  const power = 10 ** Math.floor(Math.log10(limit));
  return power * ([5, 2].find((factor) => factor * power <= limit) ?? 1);
}

function swatch(value) {
  const label = labels.get(value);
  return label && html("i", { class: "swatch", style: `background: ${css(label.colour)}` });
}

function scoreBadge(item) {
  if (item.failure) return html("span", { class: "score failed" }, "failed");
  if (item.score === null) return html("span");
  const style = `--score: ${clamp(item.score, 0, 1)}`;
  return html("span", { class: "score", style, title: "Review score" }, item.score.toFixed(2));
}

/** A table of text. A row may carry a label's colour, or lead to a case. */
function tableSection({ title, columns, rows, note }) {
  const line = ({ cells: [first, ...rest], label, case: name }) => {
    const open = () => openCase(casesByName.get(name));
    const head = name === null ? first : html("button", { class: "link", onclick: open }, first);
    return html("tr", {}, html("th", {}, swatch(label), head), rest.map((c) => html("td", {}, c)));
  };
  const head = html("thead", {}, html("tr", {}, columns.map((text) => html("th", {}, text))));
  return html(
    "section",
    {},
    html("h3", {}, title),
    html("table", {}, head, html("tbody", {}, rows.map(line))),
    note ? html("p", { class: "quiet" }, note) : null,
  );
}
