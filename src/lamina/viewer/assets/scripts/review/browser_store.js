// Decisions kept in the browser. Every page opened from disk may share one storage, so a case's
// `key` stands for its study's scan and mask: a decision outlives a new report of the same masks,
// and never passes to another study or to a mask that nobody has seen.

const PREFIX = "lamina-review-";

const isMade = (review) => Boolean(review.decision || review.note);

/** A DecisionStore, as review/review.js defines it. `onUnsaved` is called if storage fails. */
export class BrowserStore extends EventTarget {
  #reviews = new Map();

  constructor(cases, onUnsaved) {
    super();
    Object.assign(this, { cases, onUnsaved });
    this.#load();
    addEventListener("storage", () => this.#load()); // the same report, open in another tab
  }

  /** With nothing in the browser, what the folder's review.csv says of this mask. */
  get(item) {
    return this.#reviews.get(item) ?? item.saved_review;
  }

  set(item, change) {
    this.#keep(item, { ...this.get(item), ...change });
    this.#tell([item]);
  }

  /** What was decided about cases that look the same, under another key, as before a move. */
  elsewhere() {
    const open = this.cases.filter((item) => !this.#reviews.has(item) && !isMade(this.get(item)));
    const byDigest = new Map(open.map((item) => [item.digest, item]));
    const found = new Map();
    this.#withStorage((storage) => {
      for (const key of Object.keys(storage).filter((key) => key.startsWith(PREFIX))) {
        const review = JSON.parse(storage.getItem(key));
        const item = byDigest.get(review.digest ?? key.slice(PREFIX.length));
        if (item && isMade(review)) found.set(item, review);
      }
    });
    return found;
  }

  /** Keep each review of a Map from cases to reviews. */
  setAll(reviews) {
    for (const [item, review] of reviews) this.#keep(item, review);
    this.#tell([...reviews.keys()]);
  }

  #keep(item, review) {
    this.#reviews.set(item, review);
    const text = JSON.stringify({ ...review, digest: item.digest });
    this.#withStorage((storage) => storage.setItem(PREFIX + item.key, text));
  }

  #load() {
    this.#withStorage((storage) => {
      for (const item of this.cases) {
        // Pages of Lamina 0.1 key by the digest alone, which for a failed case is just its name.
        const earlier = item.failure ? null : storage.getItem(PREFIX + item.digest);
        const text = storage.getItem(PREFIX + item.key) ?? earlier;
        if (text) this.#reviews.set(item, JSON.parse(text));
      }
    });
    this.#tell(this.cases);
  }

  #tell(items) {
    this.dispatchEvent(new CustomEvent("change", { detail: items }));
  }

  #withStorage(action) {
    try {
      action(localStorage);
    } catch {
      this.onUnsaved();
    }
  }
}
