// The page of `lamina label` and `lamina review`: how its parts are joined, its keys, and how it
// keeps up with the server.

import { TEXT_BOX, wireControls, wireKeys } from "lamina/controls.js";
import { $ } from "lamina/dom.js";
import { BoxTool } from "lamina/label/box.js";
import { Cases, wireHistory } from "lamina/label/cases.js";
import { ask, Outbox } from "lamina/label/connection.js";
import { Editor, samePlace } from "lamina/label/editor.js";
import { notify, reported } from "lamina/label/messages.js";
import { showModel } from "lamina/label/model.js";
import { Pen } from "lamina/label/pen.js";
import { Decision, Measurements } from "lamina/label/review.js";
import { Slices } from "lamina/label/slices.js";
import { wireStructures } from "lamina/label/structures.js";
import { Palette } from "lamina/label/tools.js";

const LOOK_MS = 700;
const LOOK_PATIENCE_MS = 15_000;
const WORD_GAP_MS = 1000;
const WORD_LETTERS = 3;
const REPEATING = /^(arrow|page)|^[-+=[\]]$/;

// Many keyboards need AltGr, which Windows reports as Ctrl and Alt, for the brackets.
const isShortcutChord = ({ ctrlKey, metaKey, altKey }) => (ctrlKey || metaKey) && !altKey;

/** Press a button, if the page offers it. */
const click = (id) => () => $(id).closest("[hidden]") || $(id).click();

/**
 * Whatever a key does, a button does too. No letter decides a case or changes a mask, and the Enter
 * at the end of some words finishes nothing, so that typing outside the note does no harm.
 */
function wireShortcuts(shortcuts, { pen, boxTool, cases }) {
  const plain = {
    ...shortcuts,
    enter: () => pen.close() || click("finish-next")(),
    "shift+enter": () => pen.close() || click("finish")(),
    "shift+arrowup": click("finish-before"),
    "shift+arrowdown": click("finish-after"),
    "alt+arrowup": () => $("copy-previous").click(),
    "alt+arrowdown": () => $("copy-next").click(),
    escape: () => pen.cancel() || boxTool.end(),
    n: click("skip"),
    m: click("proposals"),
    "?": click("show-keys"),
    pageup: reported(() => cases.step(-1)),
    pagedown: reported(() => cases.step(1)),
  };
  const chords = {
    z: () => pen.cancel() || $("undo").click(),
    "shift+z": click("redo"),
    y: click("redo"),
    enter: click("accepted"),
    "shift+enter": click("flagged"),
  };
  guardAgainstTyping(plain);
  wireKeys((name, event) => {
    const isChord = isShortcutChord(event);
    const shift = event.shiftKey && (isChord || name.length > 1) ? "shift+" : "";
    const full = (event.altKey && name !== "[" && name !== "]" ? "alt+" : shift) + name;
    const actions = isChord ? chords : plain;
    if (!Object.hasOwn(actions, full)) return;
    event.preventDefault();
    if (!event.repeat || REPEATING.test(full) || (isChord && name !== "enter")) actions[full]();
  });
}

/**
 * Swallow words that are typed outside a text box, with their spaces and their Enter. A word is
 * known by a Latin letter that is none of the `shortcuts`, or by several letters in a row.
 */
function guardAgainstTyping(shortcuts) {
  let word = { letters: 0, time: 0 };

  function swallow(event) {
    const { key, target, timeStamp: time, repeat } = event;
    const isMeant = target.matches(`select, dialog, dialog *, ${TEXT_BOX}`);
    if (!key || isMeant || isShortcutChord(event)) return;
    const name = key.toLowerCase();
    if (time - word.time > WORD_GAP_MS) word = { letters: 0 };
    if (/^\p{L}$/u.test(name) && !repeat && name !== word.last) {
      word.letters += /[a-z]/.test(name) && !Object.hasOwn(shortcuts, name) ? WORD_LETTERS : 1;
    }
    Object.assign(word, { time, last: name });
    const isWord = word.letters >= WORD_LETTERS && name.length === 1;
    if (!isWord && !(name === "enter" && word.letters > 1)) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    target.blur(); // a button that was reached with Tab would take the space
    notify("To write a note, click in its box first. Ctrl+Enter accepts the case.");
  }

  addEventListener("pointerdown", () => (word = { letters: 0, time: 0 }), true);
  addEventListener("keydown", swallow, true);
}

/** Follow new proposals, the model's state, and the work of other tabs. */
function watch(overview, { editor, cases, slices, boxTool, measurements }) {
  const { outbox } = editor;
  let { revision } = overview;

  async function look() {
    const place = (!document.hidden && editor.place) || null;
    const status = await ask("status", { place }, LOOK_PATIENCE_MS);
    await outbox.adopt();
    showModel(status, editor.isReview);
    boxTool.setWeights(status.box);
    if (outbox.pending.length || editor.stroke) return;
    const renamed = JSON.stringify(status.structures) !== JSON.stringify(overview.structures);
    if (renamed) return location.reload();
    if (place && samePlace(place, editor.place)) {
      slices.showStatus(status);
      if (status.stamp !== editor.stamp) measurements?.update();
      if (editor.isBehind(status.stamp)) await editor.refresh();
    } else if (editor.view?.failed) await editor.refresh();
    if (status.revision !== revision) {
      const [{ count }, changed] = [outbox, await ask("cases", { since: revision })];
      if (outbox.count !== count) return;
      cases.update(changed.cases);
      revision = changed.revision;
    }
  }

  async function keepLooking() {
    outbox.setConnection(await look().then(() => null, (error) => error));
    setTimeout(keepLooking, LOOK_MS);
  }

  const refresh = () => editor.refresh().catch((error) => outbox.setConnection(error));
  outbox.addEventListener("saved", ({ detail: { change } }) => {
    if (change.action === "edit" && editor.panes.length > 1) refresh();
  });
  outbox.addEventListener("refused", () => {
    for (const { data } of editor.views) if (data) data.isStale = true;
    refresh();
  });
  keepLooking();
}

function showHeader({ mode, folder, reader, second_reading: isSecond, learning }, outbox) {
  $("folder").title = folder;
  $("second-reading").hidden = !isSecond;
  $("model").hidden = mode === "review" && !learning;
  $("train").onclick = reported(() => ask("train"));
  let name = ($("reader").value = reader ?? "");
  $("reader").onchange = reported(async () => {
    try {
      const typed = $("reader").value;
      await outbox.askInTurn("reader", { name: typed });
      name = typed.trim();
    } finally {
      $("reader").value = name;
    }
  });
}

async function start() {
  const overview = await ask("overview");
  const outbox = new Outbox(overview.identity);
  const editor = new Editor(overview, outbox);
  const viewerKeys = wireControls(editor);
  const cases = new Cases(overview.cases, editor);
  const palette = new Palette(editor);
  const boxTool = new BoxTool(editor, palette);
  const pen = new Pen(editor, palette, boxTool);
  const slices = new Slices(editor, palette, pen, cases);
  const measurements = editor.isReview ? new Measurements(editor, cases) : null;
  const parts = { editor, cases, slices, boxTool, pen, measurements };
  new Decision(editor, cases, slices, pen);
  showHeader(overview, outbox);
  wireHistory(editor, cases);
  wireStructures(overview, cases, outbox);
  wireShortcuts({ ...viewerKeys, ...palette.shortcuts }, parts);
  await outbox.adopt();
  watch(overview, parts);
  if (cases.addressed) await cases.open(cases.addressed);
  else if (editor.isReview) await cases.open({ case: cases.undecided ?? overview.cases[0].name });
  else await slices.goOn();
}

reported(start)();
