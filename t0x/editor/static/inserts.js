// The buttons that insert a field or a target.

import { $, button, element } from "./dom.js";
import { BOXES, typeInto } from "./form.js";

const SEPARATOR = "|||";
let box = $("jinja");  // The one that had the cursor last.
for (const id of BOXES) $(id).addEventListener("focus", () => { box = $(id); });

export function showInserts({ fields = [], targets = [] } = {}) {
  const line = (title, buttons) => (buttons.length ? [element("span", "note", title), ...buttons] : []);
  $("fields").replaceChildren(...line("Insert", fields.map((name) => button(name, () => insert(box, name)))));
  $("targets").replaceChildren(...line("Target", targets.map((target) => button(target, () => setTarget(target)))));
}

function insert(into, expression) {
  const before = into.value.slice(0, into.selectionStart);
  const isInTag = /\{[{%](?!.*[}%]\})/s.test(before);
  typeInto(into, isInTag ? expression : `{{ ${expression} }}`);
}

// A target goes at the end, in place of any plain one. Only the user knows where it goes among branches.
function setTarget(expression) {
  const template = $("jinja");
  const start = template.value.lastIndexOf(SEPARATOR);
  if (start >= 0 && template.value.includes("{%", start)) return insert(template, expression);
  const kept = (start < 0 ? template.value : template.value.slice(0, start)).trimEnd();
  template.setSelectionRange(kept.length, template.value.length);
  typeInto(template, ` ${SEPARATOR} {{ ${expression} }}`);
}
