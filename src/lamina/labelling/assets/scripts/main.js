// The page of `lamina label` and `lamina review`: how its parts are joined, its keys, and how it
// keeps up with the server.

import { wireControls, wireKeys } from "lamina/controls.js";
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
  let word = { letters: 0, time: 0 };

  /** Whether this key goes on with words: a letter that is no shortcut, or several in a row. */
  function isTyping(name, { timeStamp: time, repeat }) {
    if (time - word.time > WORD_GAP_MS) word = { letters: 0 };
    if (/^\p{L}$/u.test(name) && !repeat && name !== word.last) {
      word.letters += Object.hasOwn(plain, name) ? 1 : WORD_LETTERS;
    }
    Object.assign(word, { time, last: name });
    return word.letters >= WORD_LETTERS && (name.length === 1 || name === "enter");
  }

  addEventListener("pointerdown", () => (word = { letters: 0, time: 0 }), true);
  wireKeys((name, event) => {
    // Many keyboards need AltGr, which Windows reports as Ctrl and Alt, for the brackets.
    const isChord = (event.ctrlKey || event.metaKey) && !event.altKey;
    if (!isChord && isTyping(name, event)) {
      event.preventDefault();
      return notify("To write a note, click in its box first. Ctrl+Enter accepts the case.");
    }
    const shift = event.shiftKey && (isChord || name.length > 1) ? "shift+" : "";
    const full = (event.altKey && name !== "[" && name !== "]" ? "alt+" : shift) + name;
    const actions = isChord ? chords : plain;
    if (!Object.hasOwn(actions, full)) return;
    event.preventDefault();
    if (!event.repeat || REPEATING.test(full) || (isChord && name !== "enter")) actions[full]();
  });
}

/** Follow new proposals, the model's state, and the work of other tabs. */
function watch(overview, { editor, cases, slices, boxTool, measurements }) {
  const { outbox } = editor;
  let { revision } = overview;

  async function look() {
    const place = (!document.hidden && editor.place) || null;
    const status = await ask("status", { place }, LOOK_PATIENCE_MS);
    await outbox.adopt();
    showModel(status);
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

function showHeader({ mode, folder, reader, second_reading: isSecond, learning }) {
  $("folder").title = folder;
  $("second-reading").hidden = !isSecond;
  $("model").hidden = mode === "review" && !learning;
  $("train").onclick = reported(() => ask("train"));
  let name = ($("reader").value = reader ?? "");
  $("reader").onchange = reported(async () => {
    try {
      await ask("reader", { name: $("reader").value });
      name = $("reader").value.trim();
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
  showHeader(overview);
  wireHistory(editor, cases);
  wireStructures(overview, cases, outbox);
  wireShortcuts({ ...viewerKeys, ...palette.shortcuts }, parts);
  await outbox.adopt();
  watch(overview, parts);
  await (cases.addressed ? cases.open(cases.addressed) : slices.goOn());
}

reported(start)();
