// The offer to take over decisions that the browser holds for these cases under another study.

import { $ } from "lamina/dom.js";
import { count } from "lamina/numbers.js";

export function offerEarlierDecisions(store) {
  const { size } = store.elsewhere();
  $("earlier").hidden = !size;
  $("earlier-count").textContent = count(size, "case");
  const answer = (review) => () => {
    store.setAll(new Map([...store.elsewhere()].map(([item, own]) => [item, review ?? own])));
    $("earlier").hidden = true;
  };
  $("take-earlier").onclick = answer(null);
  $("leave-earlier").onclick = answer({ decision: "", note: "" });
}
