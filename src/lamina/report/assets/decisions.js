// The reviewer's decisions. Each is stored under a digest of its case and mask, so it outlives a
// new report of the same masks, and never passes to a mask that nobody has seen.

const decisions = new Map();
const storageKey = (item) => `lamina-review-${item.digest}`;
const reviewOf = (item) => decisions.get(item) ?? { decision: "", note: "" };

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    $("unsaved").hidden = false;
  }
}

function restoreDecisions() {
  withStorage((storage) => {
    for (const item of report.cases) {
      decisions.set(item, JSON.parse(storage.getItem(storageKey(item))));
    }
  });
}

function record(item, change) {
  const review = { ...reviewOf(item), ...change };
  decisions.set(item, review);
  withStorage((storage) => storage.setItem(storageKey(item), JSON.stringify(review)));
}

/** As `as_cell` in files.py: an apostrophe stops a spreadsheet from running text as a formula. */
function csvCell(value) {
  if (typeof value !== "string") return String(value ?? "");
  const text = new RegExp(`^(?:${report.formula})`).test(value) ? `'${value}` : value;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** Only an accepted mask is its own label. Any other must be corrected before it is trained on. */
function reviewRow(item) {
  const { decision, note } = reviewOf(item);
  return {
    case: item.name,
    decision,
    note,
    image: item.image,
    label: decision === "accepted" ? item.mask : item.correction,
    patient: item.patient,
    prediction: item.mask,
    review_score: item.score,
    reasons: item.failure || item.reasons.join("; "),
  };
}

function saveDecisions() {
  const rows = report.cases.map(reviewRow).filter((row) => row.decision || row.note);
  const lines = [Object.keys(rows[0]), ...rows.map(Object.values)];
  const text = lines.map((cells) => `${cells.map(csvCell).join(",")}\r\n`).join("");
  // Without the byte-order mark, Excel misreads accented names.
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  html("a", { href, download: "review.csv" }).click();
}
