// The drawing page: the report's viewer, fed from the local server, with tools around it.

import { $ } from "lamina/dom.js";
import { ask } from "lamina/label/api.js";
import { Cases } from "lamina/label/cases.js";
import { Editor } from "lamina/label/editor.js";
import { wireHistory } from "lamina/label/history.js";
import { wireKeys } from "lamina/label/keys.js";
import { reported, showSaving } from "lamina/label/messages.js";
import { wireNaming } from "lamina/label/naming.js";
import { Outbox } from "lamina/label/outbox.js";
import { Palette } from "lamina/label/palette.js";
import { Pen } from "lamina/label/pen.js";
import { wireSlices } from "lamina/label/slices.js";
import { wireVerdict } from "lamina/label/verdict.js";
import { watch } from "lamina/label/watch.js";
import { wireControls } from "lamina/viewer/controls.js";

async function start() {
  const overview = await ask("overview");
  const outbox = new Outbox(overview.identity);
  const connection = showSaving(outbox);
  const editor = new Editor(overview, outbox);
  const viewerKeys = wireControls(editor);
  const cases = new Cases(overview.cases, editor);
  const palette = new Palette(editor);
  const goOn = wireSlices(editor, cases);
  $("folder").title = overview.folder;
  wireVerdict(editor, cases, wireHistory(editor, cases));
  wireKeys({ ...viewerKeys, ...palette.shortcuts }, new Pen(editor, palette), cases);
  wireNaming(overview, cases, outbox);
  await outbox.adopt();
  watch(overview, editor, cases, connection);
  await (cases.addressed ? cases.open(cases.addressed) : goOn());
}

reported(start)();
