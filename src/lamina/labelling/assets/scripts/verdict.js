// The case as a whole: accept, flag, note, and its earlier versions.

import { $, html } from "lamina/dom.js";
import { ask } from "lamina/label/api.js";
import { reported } from "lamina/label/messages.js";
import { count } from "lamina/numbers.js";

/** `forget(case)` drops the case's edits from the undo history. */
export function wireVerdict(editor, cases, forget) {
  const { outbox } = editor;

  function send(change, part) {
    const what = `the ${part} of ${cases.current.name}`;
    outbox.add({ action: "decide", body: { case: cases.number, ...change }, what });
    cases.update(cases.number, { ...cases.current, ...change });
  }

  /** For what rewrites the whole mask, and so may not wait in the outbox. */
  async function replace(action, body) {
    await outbox.flushed();
    cases.update(body.case, (await ask(action, body)).case);
    forget(body.case);
    await editor.refresh();
  }

  async function accept() {
    if (cases.current.decision === "accepted") return send({ decision: "" }, "decision");
    if (!editor.isReady) return;
    await outbox.flushed();
    const { plane, stack } = editor.view;
    const proposals = $("proposals").checked;
    const { finished } = await ask("status", { place: plane.place });
    const left = stack.slices - finished.length;
    const rest = proposals && plane.proposal ? "take the model's proposal" : "count as background";
    const question =
      `Accept all of ${cases.current.name}? ` +
      `In ${count(left, "unfinished slice")}${stack.is_cine ? " and the other frames" : ""}, ` +
      `whatever you did not draw will ${rest}.`;
    const isAllSeen = stack.slices === 1 && editor.shown(plane).some((v) => editor.labels.has(v));
    if ((stack.is_cine || (left && !isAllSeen)) && !confirm(question)) return;
    const shown = proposals && Boolean(plane.proposal);
    await replace("decide", { case: plane.place.case, decision: "accepted", proposals: shown });
  }

  function flag() {
    const flagged = cases.current.decision !== "flagged";
    send({ decision: flagged ? "flagged" : "" }, "decision");
    if (flagged) $("note").focus();
  }

  async function showVersions() {
    await outbox.flushed();
    const { number } = cases;
    const row = ({ number: version, replaced, finished_slices: finished }) => {
      const onclick = reported(() => replace("restore", { case: number, version }));
      const until = new Date(1000 * replaced).toLocaleString();
      const words = `Until ${until} · ${count(finished, "slice")} finished`;
      return html("li", {}, words, html("button", { onclick }, "Restore"));
    };
    const rows = (await ask("versions", { case: number })).versions.map(row);
    $("versions").replaceChildren(...(rows.length ? rows : [html("li", {}, "There is none yet.")]));
    $("history").showModal();
  }

  let shown = null;
  cases.addEventListener("change", () => {
    const { decision, note } = cases.current;
    for (const id of ["accepted", "flagged"]) $(id).ariaPressed = decision === id;
    if (document.activeElement !== $("note") || shown !== cases.number) $("note").value = note;
    shown = cases.number;
  });
  $("accepted").onclick = reported(accept);
  $("flagged").onclick = flag;
  $("note").oninput = () => send({ note: $("note").value.replace(/\p{Cc}/gu, " ") }, "note");
  $("note").addEventListener("keydown", ({ key }) => key === "Enter" && $("note").blur());
  $("show-versions").onclick = reported(showVersions);
}
