// The list of cases, with its search and its filters by status and finding.

import { $, capital, clamp, html, refill, withFlags } from "lamina/dom.js";

// Letters that Unicode does not take apart into a plain letter and an accent.
const PLAIN = { ß: "ss", ø: "o", ł: "l", đ: "d", ı: "i", æ: "ae", œ: "oe", ς: "σ" };
const HOLDING = ["invalid", "withhold"];
const SEVERITIES = [...HOLDING, "warning", "note"];
const STATUSES = [
  ...["failed", "withheld", "flagged", "unreviewed", "new", "begun"],
  ...["corrected", "accepted", "excluded"],
];
const SEARCHED = "name patient visit files failure reasons note reader status".split(" ");
const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const ORDERS = {
  given: () => 0,
  dice: (a, b) => (a.dice ?? 2) - (b.dice ?? 2),
  name: (a, b) => byName(a.name, b.name),
};

const fold = (text) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/\p{M}/gu, "")
    .replace(/[ßøłđıæœς]/g, (letter) => PLAIN[letter]);

/** The findings, gravest first. */
export const ranked = (findings) =>
  findings.toSorted((a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity));

export function badges({ status, score }) {
  const style = `--score: ${clamp(score, 0, 1)}`;
  const title = "Review score: the higher, the more likely that the mask is wrong";
  return [
    html("span", { class: "badge", "data-status": status }, status),
    score != null && html("span", { class: "score", style, title }, score.toFixed(2)),
  ];
}

const codeInWords = (code) => capital(code.replaceAll("_", " "));

/** The patient and the visit, as far as the case's name does not say them. */
const whose = ({ name, patient, visit }) =>
  [patient, visit].filter((part) => part && !name.includes(part)).join(" · ");

/** Why a case has no numbers, in full. Warnings are only named, since many cases share them. */
function causeOf({ failure, findings }) {
  const [gravest] = ranked(findings);
  if (failure || HOLDING.includes(gravest?.severity)) return withFlags(failure || gravest.message);
  const warnings = findings.filter(({ severity }) => severity === "warning");
  return [...new Set(warnings.map(({ code }) => codeInWords(code)))].join(" · ");
}

/** Nothing in a row is cut short, so that no two cases look alike and each cause can be read. */
function rowContent(item) {
  return [
    html("span", { class: "name" }, item.name),
    html("span", { class: "badges" }, badges(item)),
    [whose(item), item.summary, causeOf(item), item.note && `“${item.note}”`]
      .filter(Boolean)
      .map((words) => html("small", {}, words)),
  ];
}

/**
 * Each case has a `name`, `patient`, `status`, `findings` and `note`, and may have a `visit`,
 * `score`, `dice`, `summary`, `failure`, `reasons` and `files`. A click calls `open(name)`.
 */
export class Queue {
  current = null;
  #items = new Map();
  #rows = new Map();
  #order = [];
  #texts = new WeakMap();

  constructor(items, open) {
    for (const item of items) {
      const button = html("button", { onclick: () => open(item.name) });
      this.#rows.set(item.name, html("li", {}, button));
    }
    for (const id of ["search", "status-filter", "finding-filter"]) {
      $(id).oninput = () => this.#filter();
    }
    $("order").oninput = () => this.#sort();
    this.update(items);
    this.#sort();
  }

  get(name) {
    return this.#items.get(name);
  }

  get items() {
    return [...this.#items.values()];
  }

  /** Show what has changed. Rows keep their order, so that the list never jumps under the hand. */
  update(items) {
    const isNew = (item) => JSON.stringify(item) !== JSON.stringify(this.get(item.name));
    const changed = items.filter((item) => this.#rows.has(item.name) && isNew(item));
    for (const item of changed) {
      this.#items.set(item.name, item);
      const row = this.#rows.get(item.name);
      row.dataset.status = item.status;
      refill(row.firstChild, rowContent(item));
    }
    if (!changed.length) return;
    this.#offerFilters();
    this.#filter();
  }

  /** The name of the next listed case that passes `test`, going `step` (1 or −1) `from` one. */
  beside(step, test = () => true, from = this.current) {
    const order = step > 0 ? this.#order : this.#order.toReversed();
    const later = order.slice(order.indexOf(from) + 1);
    return later.find((name) => this.#rows.get(name).isConnected && test(this.get(name)));
  }

  mark(name) {
    this.#rows.get(this.current)?.removeAttribute("aria-current");
    this.current = name;
    this.#rows.get(name).ariaCurrent = "true";
    this.#rows.get(name).scrollIntoView({ block: "nearest" });
  }

  /** Each status and finding that some case has, with how many have it. */
  #offerFilters() {
    const offer = (select, all, values, order) => {
      const chosen = select.value;
      const counts = new Map(chosen ? [[chosen, 0]] : []);
      for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
      const option = (value) => new Option(`${codeInWords(value)} (${counts.get(value)})`, value);
      refill(select, new Option(all, ""), [...counts.keys()].sort(order).map(option));
      select.value = chosen;
      select.hidden = !counts.size;
    };
    const { items } = this;
    const codes = items.flatMap(({ findings }) => [...new Set(findings.map(({ code }) => code))]);
    const worstFirst = (a, b) => STATUSES.indexOf(a) - STATUSES.indexOf(b);
    offer($("status-filter"), "Any status", items.map(({ status }) => status), worstFirst);
    offer($("finding-filter"), "Any finding", codes, byName);
  }

  #sort() {
    this.#order = this.items.sort(ORDERS[$("order").value]).map(({ name }) => name);
    this.#filter();
  }

  /** All that a search looks through. */
  #textOf(item) {
    if (!this.#texts.has(item)) {
      const said = item.findings.map(({ message }) => message);
      this.#texts.set(item, fold([...SEARCHED.map((key) => item[key]), said].flat().join("\n")));
    }
    return this.#texts.get(item);
  }

  #filter() {
    const words = fold($("search").value).split(/\s+/).filter(Boolean);
    const [status, code] = [$("status-filter").value, $("finding-filter").value];
    const listed = this.#order.filter((name) => {
      const item = this.get(name);
      return (
        (!status || item.status === status) &&
        (!code || item.findings.some((finding) => finding.code === code)) &&
        words.every((word) => this.#textOf(item).includes(word))
      );
    });
    const [rows, now] = [listed.map((name) => this.#rows.get(name)), [...$("list").children]];
    const isSame = rows.length === now.length && rows.every((row, n) => row === now[n]);
    if (!isSame) refill($("list"), rows);
    $("no-match").hidden = rows.length > 0;
  }
}
