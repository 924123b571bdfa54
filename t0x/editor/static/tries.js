// Trying the draft on the model, and the table of all tries on this split.

import { ask } from "./api.js";
import { $, button, element, fault, fillSelect, note, rowCount } from "./dom.js";
import { draft, editing, retype } from "./form.js";
import { titleOf } from "./methods.js";
import { place } from "./place.js";
import { refreshRows } from "./rows.js";

const MOST_LABELS = 6;
let history = [];

const figure = ([name, value]) => `${name} ${value.toFixed(1)}`;
const restoreButton = (tried) => button("Put in the form", () => restore(tried), "link");

export function showTries(tries) {
  history = tries;
  place.tries = place.tries.filter((number) => number <= tries.length);
  if (!place.tries.length && tries.length) place.tries = [tries.length, tries.at(-1).rival].filter(Boolean);
  const [shown = "", other = ""] = place.tries;
  const options = tries.map(({ number }) => [number, `try ${number}`]).reverse();
  $("history").hidden = !tries.length;
  $("tries").replaceChildren(...tries.map(line).reverse());
  $("best").replaceChildren(...bestBeside(tries[shown - 1]));
  fillSelect("shown_try", options, shown);
  fillSelect("other_try", [["", "no other"], ...options.filter(([number]) => number !== shown)], other);
  $("warnings").replaceChildren(...(tries[shown - 1]?.warnings ?? []).map(note));
}

// The table scrolls, so the best try may be out of sight.
function bestBeside(shown) {
  if (!shown?.rival) return [];
  const best = shown.is_best ? shown : history[shown.rival - 1];
  const result = `${figure([best.metric, best.headline])} (${titleOf(best.method)})`;
  return [element("strong", "", `Best so far: try ${best.number}, with ${result}.`), " ", restoreButton(best)];
}

// A wording often fails by pushing the model to one label.
function labelCounts({ labels, headline }) {
  const counts = labels.map(([label, targets, answers]) => (
    `${label} ${answers}${headline === null ? "" : ` (true\u00a0${targets})`}`
  ));
  return counts.length && counts.length <= MOST_LABELS ? `predicted: ${counts.join(", ")}` : "";
}

function line(tried) {
  const { number, draft: { name, jinja, answer_choices }, method, metric, headline, others, scored } = tried;
  const result = element("strong", "", headline === null ? "no labels" : figure([metric, headline]));
  result.title = Object.entries(others).map(figure).join(", ");
  return element("tr", place.tries.includes(number) ? "chosen" : "",
    element("td", "", String(number)),
    element("td", "",
      element("code", "wording", jinja),
      note([name, answer_choices && `choices: ${answer_choices}`].filter(Boolean).join(" · ")),
      note(labelCounts(tried)),
    ),
    element("td", "", result, tried.is_best ? element("span", "good", " best") : "",
      note(`${titleOf(method)}, ${rowCount(scored)}`), restoreButton(tried)),
  );
}

// The form keeps its name, since that says which template a save would change.
function restore(tried) {
  $("method").value = place.method = tried.method;
  retype({ ...tried.draft, name: draft().name, reference: draft().reference });
}

function choose(numbers) {
  place.tries = [...new Set(numbers.map(Number).filter(Boolean))].slice(0, 2);
  showTries(history);
  refreshRows(place.only === "all" ? {} : { page: 0 });
}

async function tryDraft() {
  const asked = editing();
  if (!asked.draft.jinja.trim()) return $("try_status").replaceChildren(note("Write a template first."));
  $("try_status").replaceChildren(note("Scoring. The first time, the model is loaded and compiled..."));
  $("try").disabled = true;
  const answer = await ask("try", asked);
  $("try").disabled = false;
  $("try_status").replaceChildren();
  if (asked.dataset !== place.dataset || asked.split !== place.split) return;  // It is listed when the user returns.
  if (answer.error) return $("try_status").append(fault(answer.cause ?? answer.error));
  history = answer.tries;
  document.querySelector(".scrolls").scrollTop = 0;
  choose([answer.number, history[answer.number - 1].rival, ...place.tries]);
}

$("try").onclick = tryDraft;
$("shown_try").onchange = () => {
  const [wanted, [shown, other]] = [Number($("shown_try").value), place.tries];
  choose([wanted, wanted === other ? shown : other]);
};
$("other_try").onchange = () => choose([place.tries[0], $("other_try").value]);
