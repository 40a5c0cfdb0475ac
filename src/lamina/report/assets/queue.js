// The list of cases: its order, its filter and its marks.

const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const ORDERS = {
  score: () => 0, // as the report lists them
  dice: (a, b) => (a.dice ?? 2) - (b.dice ?? 2),
  name: (a, b) => byName(a.name, b.name),
};
const FILTERS = {
  all: () => true,
  open: (item) => !reviewOf(item).decision,
  accepted: (item) => reviewOf(item).decision === "accepted",
  flagged: (item) => reviewOf(item).decision === "flagged",
  failed: (item) => item.failure,
};
const entries = new Map(report.cases.map((item) => [item, listEntry(item)]));
let listed = [];

function listEntry(item) {
  const dice = item.dice === null ? "" : `Dice ${item.dice.toFixed(3)}`;
  const hint = item.failure || [dice, item.reasons[0]].filter(Boolean).join(" · ");
  const name = html("span", { class: "name", title: item.name }, item.name);
  const parts = [name, scoreBadge(item), html("small", {}, hint)];
  return html("li", {}, html("button", { onclick: () => openCase(item) }, parts));
}

function showQueue() {
  const wanted = $("search").value.trim().toLowerCase();
  const words = (item) => [item.name, item.failure, ...item.reasons].join("\n").toLowerCase();
  listed = report.cases
    .filter((item) => FILTERS[$("filter").value](item) && words(item).includes(wanted))
    .sort(ORDERS[$("order").value]);
  $("list").replaceChildren();
  for (const item of listed) $("list").append(entries.get(item));
  if (!listed.length) $("list").append(html("li", { class: "quiet" }, "No case matches."));
}

function showProgress(changed) {
  for (const item of changed) entries.get(item).dataset.decision = reviewOf(item).decision;
  const reviews = report.cases.map(reviewOf);
  const decided = reviews.filter((review) => review.decision).length;
  $("progress").textContent = `${decided} of ${count(reviews.length, "case")} reviewed`;
  $("save").disabled = !reviews.some((review) => review.decision || review.note);
}

function markCurrent(item) {
  entries.get(current)?.removeAttribute("aria-current");
  entries.get(item).setAttribute("aria-current", "true");
  entries.get(item).scrollIntoView({ block: "nearest" });
}
