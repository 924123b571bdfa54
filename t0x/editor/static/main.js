// Starts the page.

import "./acts.js";
import { ask } from "./api.js";
import { openDataset } from "./datasets.js";
import { $, fault, fillSelect, note } from "./dom.js";
import { draft, hasAnyUnsaved, isSame, noteEdit, showTemplate } from "./form.js";
import { markOpened } from "./library.js";
import { showMethods } from "./methods.js";
import { NEW_TEMPLATE, place } from "./place.js";
import { refreshPreview } from "./preview.js";

const SHORTCUTS = { s: "save", Enter: "try" };  // With Ctrl or Command.

function edited(event) {
  noteEdit();
  markOpened();
  $("message").replaceChildren();
  refreshPreview(event.isTrusted);
}

async function start() {
  const { names, first, model, methods, error } = await ask("datasets");
  if (error) return $("loading").replaceChildren(fault(error));
  const dataset = names.includes(place.dataset) ? place.dataset : first;
  showMethods(methods);
  $("try").textContent = `Try on ${model}`;
  fillSelect("dataset", names.map((name) => [name, name]), dataset);
  if (dataset) await openDataset(dataset);
  else $("loading").replaceChildren(note("Choose a dataset."));  // None is chosen for the user: it may be a download.
}

$("form").oninput = edited;
$("method").onchange = () => {
  place.method = $("method").value;
  refreshPreview();
};
window.onkeydown = (event) => {
  if (!(event.ctrlKey || event.metaKey) || !SHORTCUTS[event.key]) return;
  event.preventDefault();
  if ($(SHORTCUTS[event.key]).checkVisibility()) $(SHORTCUTS[event.key]).click();
};
window.onbeforeunload = (event) => { if (hasAnyUnsaved()) event.preventDefault(); };  // Closing the tab would lose it.
window.onhashchange = () => location.reload();  // The token was missing, or old.

if (isSame(draft(), NEW_TEMPLATE.draft)) {
  showTemplate(place.opened);
} else {  // The user was quicker than this script.
  place.opened = NEW_TEMPLATE;
  edited(new Event("input"));
}
start();
