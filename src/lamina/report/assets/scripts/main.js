// The offline report: its voxels come with the page, and its decisions stay in the browser.

import { $ } from "lamina/dom.js";
import { BrowserStore } from "lamina/review/browser_store.js";
import { offerCsv } from "lamina/review/csv.js";
import { offerEarlierDecisions } from "lamina/review/earlier.js";
import { startReview } from "lamina/review/review.js";
import { PageSource } from "lamina/voxels/page_source.js";

const report = JSON.parse($("report").textContent);
const store = new BrowserStore(report.cases, () => ($("unsaved").hidden = false));

startReview(report, new PageSource(report.folder), store);
offerCsv(report, store);
offerEarlierDecisions(store);
