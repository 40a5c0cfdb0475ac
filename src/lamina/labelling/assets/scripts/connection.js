// The connection to the server: requests, and changes on their way to the disk.

import { $, count, showMessages } from "lamina/dom.js";
import { complain } from "lamina/label/messages.js";

const PATIENCE_MS = 120_000; // a long scan on a slow disk
const RETRY_MS = 1000;
const [UNREACHABLE, EXPIRED] = [0, 403];

const failure = (status, message) => Object.assign(new Error(message), { status });

/** A failure is an Error for the user to read, with the answer's `status`. */
export async function ask(action, body = {}, patienceMs = PATIENCE_MS) {
  let response, text;
  try {
    const signal = AbortSignal.timeout(patienceMs);
    response = await fetch(`api/${action}`, { method: "POST", body: JSON.stringify(body), signal });
    text = await response.text();
  } catch {
    throw failure(UNREACHABLE, "Lamina does not answer. Is it still running in its terminal?");
  }
  if (response.ok) return JSON.parse(text);
  if (response.status === EXPIRED) {
    throw failure(EXPIRED, "Lamina was started again. Open the new address that it printed.");
  }
  const isJson = response.headers.get("content-type") === "application/json";
  throw failure(response.status, isJson ? JSON.parse(text).message : `Lamina answered: ${text}.`);
}

/**
 * Changes that wait, in order, until the server says that they are on disk. The browser's storage
 * holds a copy meanwhile. Each has an `id`, so the server applies it once however often it comes.
 *
 * Sends "added" with a change, "saved" with the change and the server's answer, "refused" with the
 * change, and "change" whenever its state moves.
 */
export class Outbox extends EventTarget {
  /** Each is {action, body, what}, where `what` names it in a message. */
  pending = [];
  /** How many have been added. */
  count = 0;
  /** Why the first of them is not getting through. */
  #trouble = null;
  /** Why the last look at the server failed. */
  #lost = null;
  #isKept = true;
  #isTyping = false;
  #sending = false;
  #release = null;
  #waiting = new Map();
  /** Settles once all that was added, or asked in turn, has been answered. */
  #answered = Promise.resolve();
  /** What each change waits for before it is sent. */
  #turns = new WeakMap();

  /** `identity` tells this folder's changes from those of others on the same port. */
  constructor(identity) {
    super();
    this.prefix = `lamina-unsaved-${identity}-`;
    this.key = this.prefix + crypto.randomUUID();
    // While a tab holds its lock, no other takes over its changes.
    navigator.locks.request(this.key, () => new Promise((resolve) => (this.#release = resolve)));
    addEventListener("beforeunload", (event) => this.pending.length && event.preventDefault());
    this.#show();
  }

  /** Resolves to the server's answer, or to null if it refused. */
  add(action, body, what, more = {}) {
    const change = { action, body: { ...body, id: crypto.randomUUID() }, what, ...more };
    const answer = new Promise((resolve) => this.#waiting.set(change, resolve));
    this.#turns.set(change, this.#answered);
    this.#answered = answer;
    this.#queue(change);
    this.#tell("added", change);
    return answer;
  }

  /** Ask once the changes so far are saved, and before any later one is sent. */
  askInTurn(action, body) {
    const answer = this.#answered.then(() => ask(action, body));
    this.#answered = answer.catch(() => null);
    return answer;
  }

  /** Take over what a tab that is closed, reloaded or out of date could not send. */
  async adopt() {
    for (const key of this.#storedKeys()) {
      await navigator.locks.request(key, { ifAvailable: true }, (lock) => {
        if (!lock) return;
        for (const change of JSON.parse(localStorage.getItem(key) ?? "[]")) this.#queue(change);
        if (this.#isKept) localStorage.removeItem(key);
      });
    }
  }

  /** Resolves once all is saved, and fails if that is not happening. */
  async flushed() {
    while (this.pending.length) {
      if (this.#trouble) throw new Error("Wait until your changes are saved.");
      await new Promise((resolve) => this.addEventListener("change", resolve, { once: true }));
    }
  }

  /** `error` is why the server could not be reached, or null if it could. */
  setConnection(error) {
    this.#lost = error;
    this.#show();
  }

  /** A note that is still being typed is not saved either. */
  setTyping(isTyping) {
    this.#isTyping = isTyping;
    this.#show();
  }

  #queue(change) {
    this.pending.push(change);
    this.count++;
    this.#keep();
    this.#send();
  }

  async #send() {
    if (this.#sending) return;
    this.#sending = true;
    while (this.pending.length) {
      const [change] = this.pending;
      let answer = null;
      await this.#turns.get(change);
      try {
        answer = await ask(change.action, change.body);
      } catch (error) {
        if (error.status === UNREACHABLE || error.status === EXPIRED || error.status >= 500) {
          this.#trouble = error;
          this.#show();
          if (error.status === EXPIRED) return this.#release();
          await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
          continue;
        }
        complain(`Not saved: a change to ${change.what}. ${error.message}`);
      }
      this.pending.shift();
      this.#trouble = this.#lost = null;
      this.#tell(answer ? "saved" : "refused", { change, answer });
      this.#waiting.get(change)?.(answer);
      this.#waiting.delete(change);
      this.#keep();
    }
    this.#sending = false;
  }

  #keep() {
    try {
      if (this.pending.length) localStorage.setItem(this.key, JSON.stringify(this.pending));
      else localStorage.removeItem(this.key);
      this.#isKept = true;
    } catch {
      this.#isKept = false; // its storage is full, or switched off
    }
    this.#show();
  }

  #storedKeys() {
    try {
      const keys = Object.keys(localStorage);
      return keys.filter((key) => key.startsWith(this.prefix) && key !== this.key);
    } catch {
      return [];
    }
  }

  #advice(error) {
    if (!this.#isKept) return "This browser has no copy of them, so keep this page open.";
    if (error.status === EXPIRED) return "The new page will save them, if it has the same port.";
    return "This browser keeps them, and is trying again.";
  }

  #show() {
    const { pending } = this;
    const error = this.#trouble ?? this.#lost;
    const unsaved = error && pending.length > 0;
    const state = unsaved ? "unsaved" : pending.length || this.#isTyping ? "saving" : "saved";
    $("saved").dataset.state = state;
    $("saved").textContent = { saved: "Saved", saving: "Saving…", unsaved: "Not saved" }[state];
    const where = [...new Set(pending.map(({ what }) => what))].join("; ");
    showMessages($("unsaved"), [
      unsaved && `Not saved: ${count(pending.length, "change")}, to ${where}.`,
      error?.message,
      unsaved ? this.#advice(error) : error && "All your work is saved.",
    ]);
    this.#tell("change");
  }

  #tell(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}
