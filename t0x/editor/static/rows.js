// The page of rows, with the draft's prompts and the answers of the chosen tries.

import { askLatest } from "./api.js";
import { showComparison } from "./comparison.js";
import { $, definitions, element, fault, fillSelect, note, rowCount } from "./dom.js";
import { editing } from "./form.js";
import { keepPlace, place } from "./place.js";

export async function refreshRows(changes = {}) {
  const { page, tries, only } = Object.assign(place, changes);
  $("rows").ariaBusy = true;
  keepPlace();
  const answer = await askLatest("rows", { ...editing(), page, tries, only });
  if (!answer) return;
  $("rows").ariaBusy = false;
  if (answer.error) return $("rows").replaceChildren(fault(answer.error));
  Object.assign(place, { page: answer.page, only: answer.only });
  showPaging(answer);
  showComparison(answer.comparison);
  $("rows").replaceChildren(...(answer.rows.length ? answer.rows.map(card) : [note("There are no such rows.")]));
}

function showPaging({ counts, only, first, rows }) {
  const [shown, other] = place.tries;
  const titles = {
    all: (count) => `The ${rowCount(count)} that a try scores`,
    wrong: (count) => `The ${rowCount(count)} that try ${shown} gets wrong`,
    differing: (count) => `The ${rowCount(count)} on which tries ${shown} and ${other} differ`,
  };
  fillSelect("only", Object.entries(counts).map(([name, count]) => [name, titles[name](count)]), only);
  $("count").textContent = rows.length ? `${first + 1}–${first + rows.length} of ${counts[only]}` : "";
  $("previous").disabled = first === 0;
  $("next").disabled = first + rows.length >= counts[only];
}

function card({ row, fields, prompt, answers }) {
  const listed = element("dl", "", ...definitions(fields.map(({ name, text }) => [name, text])));
  const made = element("article", "",
    element("header", "", element("h3", "", `Row ${row}`), listed),
    prompt ? element("div", "prompt", ...promptParts(prompt)) : "",
    element("div", "answers", ...answers.map((answer) => element("div", "answer", ...answerParts(answer)))),
  );
  made.dataset.row = row;
  return made;
}

function promptParts(prompt) {
  if (prompt.skipped) return [note("The template does not apply to this row.")];
  if (prompt.fault) return [fault(prompt.fault)];
  return [
    element("p", "input", prompt.input),
    element("p", "target", prompt.target),
    prompt.choices.length ? note(`Choices: ${prompt.choices.join(" | ")}`) : "",
    prompt.cut ? note("Cut to fit the model.") : "",
  ];
}

function answerParts({ number, skipped, input, text, is_correct, measure, scores }) {
  const title = element("h3", "", `Try ${number}`);
  if (skipped) return [title, note("Its template did not apply to this row.")];
  const [verdict, colour] = { true: [" (right)", "good"], false: [" (wrong)", "fault"], null: ["", ""] }[is_correct];
  return [
    title,
    element("p", `said ${colour}`, (text || "No text") + verdict),
    measure ? note(`${measure[0]} ${measure[1].toFixed(1)}`) : "",
    element("p", "scores note", scores.map(([choice, score]) => `${choice}: ${score.toFixed(2)}`).join(" | ")),
    element("details", "note", element("summary", "", "What it was asked"), element("p", "", input)),
  ];
}

$("only").onchange = () => refreshRows({ only: $("only").value, page: 0 });
$("previous").onclick = () => refreshRows({ page: Math.max(0, place.page - 1) });
$("next").onclick = () => refreshRows({ page: place.page + 1 });
