// Saving, renaming, copying and deleting a template, and undoing those.

import { ask, cancel } from "./api.js";
import { $, element, fault, note } from "./dom.js";
import { draft, edits, isUnsaved, keyOf, retype, showBoxError, showTemplate } from "./form.js";
import { catchUp, listing, relist, showListing } from "./library.js";
import { place } from "./place.js";

// Sends a change, and lets `follow` open the right template and say what happened. The form stays open to typing.
async function act(path, body, follow) {
  if ($("acts").inert) return;
  if (!place.dataset) return $("message").replaceChildren(fault("Choose a dataset first."));
  const { kind, draft: { name }, version } = place.opened;
  const focused = document.activeElement;
  cancel("templates");
  $("acts").inert = $("library").inert = true;  // A second click, or another template, must wait for the new version.
  const answer = await ask(path, { dataset: place.dataset, opened: kind === "saved" ? [name, version] : null, ...body });
  $("acts").inert = $("library").inert = false;
  if (document.activeElement === document.body) focused.focus();
  if (answer.error) {
    if (answer.box) showBoxError(answer);
    return $("message").replaceChildren(fault(answer.box ? "Not saved: fix the mistake above." : answer.error));
  }
  const said = follow(answer);
  showListing(answer.listing);
  catchUp();
  $("message").replaceChildren(
    said ? element("p", "good", said) : "",
    answer.backup ? note(`The file as it was, with its comments, is in ${answer.backup}.`) : "",
  );
}

// Opens `template` with `typed` in the form, which takes the unsaved changes from the one that is open.
function moveTo(template, typed) {
  delete edits()[keyOf(place.opened)];
  edits()[keyOf(template)] = { opened: template, draft: typed };
  showTemplate(template);
}

function saveWith(path) {
  const [old, sent] = [place.opened, draft()];
  return act(path, { draft: sent }, ({ before, after }) => {
    const now = draft();
    // The server fills in what was left empty, such as the metrics. What was typed in the meantime stays.
    const typed = Object.entries(now).filter(([key, value]) => String(value) !== String(sent[key]));
    moveTo(after, { ...after.draft, ...Object.fromEntries(typed) });
    const kept = old.kind === "saved" && !before ? ` '${old.draft.name}' is as it was.` : "";
    return isUnsaved() ? "" : `Saved '${after.draft.name}'.${kept}`;
  });
}

function rename() {
  const name = prompt(`A new name for '${place.opened.draft.name}':`, draft().name);
  if (name === null) return;
  act("rename", { name }, ({ before, after }) => {
    moveTo(after, { ...draft(), name: after.draft.name });
    return `Renamed '${before.draft.name}' to '${after.draft.name}'.`;
  });
}

function remove() {
  if (isUnsaved() && !confirm("Undo can bring back the template, but not its unsaved changes. Delete it?")) return;
  const sent = JSON.stringify(draft());
  act("delete", {}, ({ before }) => {
    if (sent === JSON.stringify(draft())) delete edits()[keyOf(before)];
    return `Deleted '${before.draft.name}'.`;
  });
}

function revert(which, verb) {
  const { number, act: described } = listing[which];
  act("revert", { number }, ({ before, after }) => {
    const edit = before && edits()[keyOf(before)];
    if (edit && after) {
      delete edits()[keyOf(before)];
      edits()[keyOf(after)] = { opened: after, draft: { ...edit.draft, name: after.draft.name } };
    }
    if (after) showTemplate(after);
    return before || after ? `${verb} ${described}.` : "The template has changed in the file since, so it was kept.";
  });
}

async function discard() {
  retype(place.opened.draft);
  if (place.opened.kind === "saved" && await relist()) catchUp();
}

$("save").onclick = () => saveWith("save");
$("copy").onclick = () => saveWith("copy");
$("rename").onclick = rename;
$("delete").onclick = remove;
$("undo").onclick = () => revert("undo", "Undid");
$("redo").onclick = () => revert("redo", "Redid");
$("discard").onclick = discard;
