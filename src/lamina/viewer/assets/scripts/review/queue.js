// The list of cases: its order, its filter and its marks.

import { $, html } from "lamina/dom.js";
import { clamp, count } from "lamina/numbers.js";
import { matcher } from "lamina/review/search.js";

const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const ORDERS = {
  score: () => 0, // as the report lists them
  dice: (a, b) => (a.dice ?? 2) - (b.dice ?? 2),
  name: (a, b) => byName(a.name, b.name),
};
const FILTERS = {
  all: () => true,
  open: (item, decision) => !decision,
  accepted: (item, decision) => decision === "accepted",
  flagged: (item, decision) => decision === "flagged",
  failed: (item) => item.failure,
  problems: (item) => !item.failure && item.problems.length,
  warnings: (item) => item.warnings.length,
};

export function badges({ failure, problems, warnings, score }) {
  const mark = (kind) => html("span", { class: `mark ${kind}` }, kind);
  if (failure) return [mark("failed")];
  const marks = problems.length ? [mark("problem")] : warnings.length ? [mark("warning")] : [];
  if (score === null) return marks;
  const style = `--score: ${clamp(score, 0, 1)}`;
  const badge = html("span", { class: "score", style, title: "Review score" }, score.toFixed(2));
  return [...marks, badge];
}

function listItem(item, open) {
  const dice = item.dice === null ? "" : `Dice ${item.dice.toFixed(3)}`;
  const words = [dice, item.reasons[0] ?? item.warnings[0]].filter(Boolean).join(" · ");
  const parts = [
    html("span", { class: "name", title: item.name }, item.name),
    html("span", {}, badges(item)),
    html("small", {}, item.failure || item.problems[0] || words),
  ];
  return html("li", {}, html("button", { onclick: () => open(item) }, parts));
}

export class Queue {
  #sorted = [];
  #listed = new Set();

  constructor(cases, store, open) {
    Object.assign(this, { cases, store });
    this.nodes = new Map(cases.map((item) => [item, listItem(item, open)]));
    for (const id of ["search", "filter", "order"]) $(id).oninput = () => this.#list();
    for (const [filter, words] of [["failed", "failed"], ["problems", "with a problem"]]) {
      const found = cases.filter(FILTERS[filter]);
      const button = $(`show-${filter}`);
      Object.assign(button, { hidden: !found.length, textContent: `${found.length} ${words}` });
      button.onclick = () => {
        [$("filter").value, $("search").value] = [filter, ""];
        this.#list();
        open(found[0]);
      };
    }
    store.addEventListener("change", ({ detail }) => this.#update(detail));
    this.#update(cases);
    this.#list();
  }

  /** The next listed case in the direction `step`, from one that may itself have left the list. */
  beside(item, step) {
    const order = step > 0 ? this.#sorted : this.#sorted.toReversed();
    const isListed = (other) => other !== item && this.#listed.has(other);
    const next = order.slice(order.indexOf(item)).find(isListed);
    return next ?? (this.#listed.has(item) ? undefined : order.find(isListed));
  }

  mark(item) {
    $("list").querySelector("[aria-current]")?.removeAttribute("aria-current");
    this.current = item;
    this.nodes.get(item).setAttribute("aria-current", "true");
    this.nodes.get(item).scrollIntoView({ block: "nearest" });
  }

  #test() {
    const [passes, matches] = [FILTERS[$("filter").value], matcher($("search").value)];
    return (item) => {
      const review = this.store.get(item);
      return Boolean(passes(item, review.decision)) && matches(item, review);
    };
  }

  #list() {
    this.#sorted = this.cases.toSorted(ORDERS[$("order").value]);
    this.#listed = new Set(this.#sorted.filter(this.#test()));
    $("list").replaceChildren();
    for (const item of this.#listed) {
      this.nodes.get(item).ariaCurrent = item === this.current ? "true" : null;
      $("list").append(this.nodes.get(item));
    }
    if (!this.#listed.size) $("list").append(html("li", { class: "quiet" }, "No case matches."));
  }

  #update(changed) {
    const { cases, store } = this;
    for (const item of changed) this.nodes.get(item).dataset.decision = store.get(item).decision;
    const decided = cases.filter((item) => store.get(item).decision).length;
    $("progress").textContent = `${decided} of ${count(cases.length, "case")} reviewed`;
    const belongs = this.#test();
    if (this.#sorted.length && changed.some((item) => belongs(item) !== this.#listed.has(item))) {
      this.#list();
    }
  }
}
