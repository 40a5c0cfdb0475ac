// Changes on their way to the disk, in order. Each waits here, and in the browser's storage, until
// the server says that it is saved. It sends "change" when that state moves, "saved" with the
// server's answer, and "refused" with the change and the cause.

import { ask, EXPIRED, UNREACHABLE } from "lamina/label/api.js";

const RETRY_MS = 1000;
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export class Outbox extends EventTarget {
  /** Each is {action, body, what}, where `what` names it in a message. */
  pending = [];
  /** Why the first of them is not getting through. */
  trouble = null;
  /** Whether the browser has a copy of them all. */
  isKept = true;
  /** How many have been added. */
  count = 0;
  #sending = false;
  #release = null;

  constructor(identity) {
    super();
    this.prefix = `lamina-unsaved-${identity}-`;
    this.key = this.prefix + crypto.randomUUID();
    // While a tab holds its lock, no other takes over its changes.
    navigator.locks.request(this.key, () => new Promise((resolve) => (this.#release = resolve)));
    addEventListener("beforeunload", (event) => this.pending.length && event.preventDefault());
  }

  add(change) {
    const last = this.pending.length > 1 && this.pending.at(-1); // the first may be under way
    if (change.action === "decide" && last.what === change.what) this.pending.pop();
    this.pending.push(change);
    this.count++;
    this.#keep();
    this.#send();
  }

  /** Take over what a tab that is closed, reloaded or out of date could not send. */
  async adopt() {
    for (const key of this.#storedKeys()) {
      await navigator.locks.request(key, { ifAvailable: true }, (lock) => {
        if (!lock) return;
        for (const change of JSON.parse(localStorage.getItem(key) ?? "[]")) this.add(change);
        if (this.isKept) localStorage.removeItem(key);
      });
    }
  }

  /** Resolves once all is saved, and fails if that is not happening. */
  async flushed() {
    while (this.pending.length) {
      if (this.trouble) throw new Error("Wait until your changes are saved.");
      await new Promise((resolve) => this.addEventListener("change", resolve, { once: true }));
    }
  }

  async #send() {
    if (this.#sending) return;
    this.#sending = true;
    while (this.pending.length) {
      const [change] = this.pending;
      try {
        this.#tell("saved", { change, answer: await ask(change.action, change.body) });
      } catch (error) {
        if (error.status === UNREACHABLE || error.status === EXPIRED || error.status >= 500) {
          this.trouble = error;
          this.#tell("change");
          if (error.status === EXPIRED) return this.#release();
          await pause(RETRY_MS);
          continue;
        }
        this.#tell("refused", { change, error });
      }
      this.pending.shift();
      this.trouble = null;
      this.#keep();
    }
    this.#sending = false;
  }

  #keep() {
    try {
      if (this.pending.length) localStorage.setItem(this.key, JSON.stringify(this.pending));
      else localStorage.removeItem(this.key);
      this.isKept = true;
    } catch {
      this.isKept = false; // its storage is full, or switched off
    }
    this.#tell("change");
  }

  #storedKeys() {
    try {
      const keys = Object.keys(localStorage);
      return keys.filter((key) => key.startsWith(this.prefix) && key !== this.key);
    } catch {
      return [];
    }
  }

  #tell(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}
