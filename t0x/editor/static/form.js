// The form that holds a template, and its unsaved changes.

import { $, withCode } from "./dom.js";
import { keepPlace, place } from "./place.js";

export const BOXES = ["jinja", "answer_choices"];
const TEXTS = ["name", ...BOXES, "reference"];
const SWITCHES = ["original_task", "choices_in_prompt"];

export function draft() {
  return Object.fromEntries([
    ...TEXTS.map((id) => [id, $(id).value]),
    ...SWITCHES.map((id) => [id, $(id).checked]),
    ["metrics", $("metrics").value.split(",").map((metric) => metric.trim()).filter(Boolean)],
  ]);
}

export const editing = () => ({ dataset: place.dataset, split: place.split, method: place.method, draft: draft() });
export const keyOf = (template) => `${template.kind}/${template.draft.name}`;
export const edits = () => (place.edits[place.dataset] ??= {});
export const isUnsaved = () => keyOf(place.opened) in edits();
export const hasAnyUnsaved = () => Object.values(place.edits).some((own) => Object.keys(own).length);

// Whether two drafts differ only as a form or a save would change them anyway.
export function isSame(one, other) {
  const plain = (own) => JSON.stringify([
    own.jinja.replace(/\r\n?/g, "\n"),
    own.answer_choices.replace(/\r\n?/g, "\n").trim(),
    ...[own.name.trim(), own.reference].map((line) => line.replace(/[\r\n]/g, "")),
    ...SWITCHES.map((id) => own[id]),
    own.metrics,
  ]);
  return plain(one) === plain(other);
}

// Each template keeps its own unsaved changes, so going to another loses nothing.
export function noteEdit() {
  const [key, typed] = [keyOf(place.opened), draft()];
  if (isSame(typed, place.opened.draft)) delete edits()[key];
  else edits()[key] = { opened: place.opened, draft: typed };
  keepPlace();
}

export function showTemplate(template) {
  // Changes stay with the version that they were made to, so that a save can tell if the file has moved on.
  const edit = edits()[keyOf(template)];
  place.opened = edit?.opened ?? template;
  fill((edit ?? template).draft);
}

// As if it were typed, so that Ctrl+Z takes it back.
export function retype(wanted) {
  for (const id of BOXES.filter((id) => $(id).value !== wanted[id]).reverse()) {
    $(id).select();
    typeInto($(id), wanted[id]);
  }
  fill(wanted);
}

// This is the only way to change a box's text that keeps the browser's own undo.
export function typeInto(box, text) {
  box.focus();
  document.execCommand(text ? "insertText" : "delete", false, text);
}

function fill(wanted) {
  // Setting a box's value moves its cursor and ends its undo, so one that is right is left alone.
  for (const id of TEXTS.filter((id) => $(id).value !== wanted[id])) $(id).value = wanted[id];
  for (const id of SWITCHES) $(id).checked = wanted[id];
  $("metrics").value = wanted.metrics.join(", ");
  $("form").dispatchEvent(new Event("input"));
}

// Shows an answer's error under the box that it is in, if it is in one, and clears the other.
export function showBoxError({ box, line, cause } = {}) {
  for (const id of BOXES) {
    const where = line && $(id).value.includes("\n") ? `Line ${line}: ` : "";
    $(`${id}_error`).replaceChildren(...(id === box ? withCode(where + cause) : []));
    $(id).ariaInvalid = id === box;
  }
}
