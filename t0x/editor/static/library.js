// The lists of templates, and which of them is open.

import { askLatest } from "./api.js";
import { $, button, fault, unbroken } from "./dom.js";
import { draft, edits, isUnsaved, keyOf, showTemplate } from "./form.js";
import { NEW_TEMPLATE, place } from "./place.js";

export const NO_LISTING = { file: "", saved: [], built_in: [] };
export let listing = NO_LISTING;

export const firstTemplate = () => listing.saved[0] ?? listing.built_in[0] ?? NEW_TEMPLATE;
export const listed = (key) => [NEW_TEMPLATE, ...listing.saved, ...listing.built_in].find((one) => keyOf(one) === key);

export function showListing(given) {
  listing = given;
  $("file").replaceChildren(...unbroken(listing.file, /(?<=\/)/));
  $("built_in_title").hidden = !listing.built_in.length;
  for (const [id, verb] of [["undo", "Undo"], ["redo", "Redo"]]) {
    $(id).hidden = !listing[id];
    $(id).textContent = `${verb} ${listing[id]?.act}`;
  }
  // A template that has left the file stays listed for as long as it has unsaved changes.
  const strays = Object.values(edits()).map((edit) => edit.opened).filter((one) => !listed(keyOf(one)));
  for (const kind of ["saved", "built_in"]) {
    $(kind).replaceChildren(...[...listing[kind], ...strays.filter((one) => one.kind === kind)].map(item));
  }
  markOpened();
}

function item(template) {
  const made = button(template.draft.name, () => choose(template));
  made.dataset.key = keyOf(template);
  return made;
}

export function markOpened() {
  for (const one of document.querySelectorAll("[data-key]")) {
    one.ariaCurrent = one.dataset.key === keyOf(place.opened);
    one.classList.toggle("unsaved", one.dataset.key in edits());
  }
  const { kind, draft: { name } } = place.opened;
  const hasNewName = kind === "saved" && draft().name.trim() !== name.trim();
  $("save").textContent = kind === "built_in" ? "Save a copy" : hasNewName ? "Save as new" : "Save";
  for (const id of ["rename", "copy", "delete"]) $(id).hidden = kind !== "saved";
  $("unsaved").hidden = !isUnsaved();
}

// Reads the file again, since it may have changed. Gives whether that worked.
export async function relist() {
  const dataset = place.dataset;
  const answer = await askLatest("templates", { dataset });
  if (!answer || dataset !== place.dataset) return false;
  if (answer.error) $("message").replaceChildren(fault(answer.error));
  else showListing(answer);
  return !answer.error;
}

// Shows the open template as the file now has it, unless the user has changed it.
export function catchUp() {
  const current = listed(keyOf(place.opened));
  if (!isUnsaved() && (!current || current.version !== place.opened.version)) showTemplate(current ?? firstTemplate());
}

async function choose(template) {
  showTemplate(template);
  if (await relist()) catchUp();
}

$("new").dataset.key = keyOf(NEW_TEMPLATE);
$("new").onclick = () => {
  showTemplate(NEW_TEMPLATE);
  $("name").focus();
};
